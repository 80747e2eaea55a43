package runner_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// spy is a Driver that records its calls. Admit returns admitErr, and every task returns taskErr.
type spy struct {
	calls             []string
	admitErr, taskErr error
}

func (s *spy) called(method string, err error) error {
	s.calls = append(s.calls, method)
	return err
}

func (s *spy) Admit(context.Context, *v1.Instruction) error { return s.called("Admit", s.admitErr) }
func (s *spy) Bootstrap(context.Context, *v1.Instruction) error {
	return s.called("Bootstrap", s.taskErr)
}

func (s *spy) Join(context.Context, *v1.Instruction) error {
	return s.called("Join", s.taskErr)
}

func (s *spy) Restart(context.Context, *v1.Instruction) error {
	return s.called("Restart", s.taskErr)
}

func (s *spy) RestartAPIServer(context.Context, *v1.Instruction) error {
	return s.called("RestartAPIServer", s.taskErr)
}

func (s *spy) Decommission(context.Context, *v1.Instruction) error {
	return s.called("Decommission", s.taskErr)
}

func (s *spy) Snapshot(context.Context, *v1.Instruction) (string, error) {
	return "a.db", s.called("Snapshot", s.taskErr)
}

func (s *spy) Prepare(context.Context, *v1.Instruction) error { return s.called("Prepare", s.taskErr) }
func (s *spy) Recover(context.Context, *v1.Instruction) error { return s.called("Recover", s.taskErr) }

func TestHandle(t *testing.T) {
	config := &v1.MemberConfig{Revision: "r1"}
	blank := v1.EtcdMemberStatus{Sequence: 7, Data: v1.DataNone}
	member := v1.EtcdMemberStatus{Sequence: 7, ClusterID: "c1", MemberID: "a1", Config: config, Data: v1.DataPresent, APIServer: &v1.APIServerStatus{}}
	instruction := func(sequence int64, task v1.Task) *v1.Instruction {
		return &v1.Instruction{Sequence: sequence, Task: task, ClusterID: "c1", MemberID: "a1", FromRevision: "r1", Config: config, Endpoints: []string{"a1"}}
	}
	reply := func(outcome v1.Outcome, detail string) *runner.Reply {
		return &runner.Reply{Sequence: 8, Outcome: outcome, Detail: detail}
	}
	done, full := reply(v1.OutcomeDone, ""), errors.New("the disk\nis full")
	rejected, pending := reply(v1.OutcomeRefused, "the disk is full"), fmt.Errorf("a Job runs: %w", runner.ErrPending)
	misfit := runner.Fits(instruction(8, v1.TaskJoin), member)

	for name, tc := range map[string]struct {
		in     *v1.Instruction
		host   v1.EtcdMemberStatus
		driver spy
		calls  string
		reply  *runner.Reply
		err    error
	}{
		"no instruction":        {host: member},
		"answered before":       {in: instruction(7, v1.TaskRestart), host: member},
		"withdrawn":             {in: instruction(8, v1.TaskNone), host: member, reply: reply(v1.OutcomeWithdrawn, "")},
		"bootstrap":             {in: instruction(8, v1.TaskFound), host: blank, calls: "Admit Bootstrap", reply: done},
		"join":                  {in: instruction(8, v1.TaskJoin), host: blank, calls: "Admit Join", reply: done},
		"restart":               {in: instruction(8, v1.TaskRestart), host: member, calls: "Admit Restart", reply: done},
		"API server":            {in: instruction(8, v1.TaskRestartAPIServer), host: member, calls: "Admit RestartAPIServer", reply: done},
		"decommission":          {in: instruction(8, v1.TaskRetire), host: member, calls: "Admit Decommission", reply: done},
		"snapshot":              {in: instruction(8, v1.TaskSnapshot), host: member, calls: "Admit Snapshot", reply: reply(v1.OutcomeDone, "a.db")},
		"does not fit the host": {in: instruction(8, v1.TaskJoin), host: member, reply: reply(v1.OutcomeRefused, misfit.Error()), err: misfit},
		"not admitted":          {instruction(8, v1.TaskSnapshot), member, spy{admitErr: full}, "Admit", rejected, full},
		"fails":                 {instruction(8, v1.TaskSnapshot), member, spy{taskErr: full}, "Admit Snapshot", rejected, full},
		"pending":               {instruction(8, v1.TaskSnapshot), member, spy{taskErr: pending}, "Admit Snapshot", nil, pending},
	} {
		got, err := runner.Handle(t.Context(), &tc.driver, tc.in, tc.host)
		if calls := strings.Join(tc.driver.calls, " "); calls != tc.calls || !reflect.DeepEqual(got, tc.reply) || fmt.Sprint(err) != fmt.Sprint(tc.err) {
			t.Errorf("%s: called %q and got %+v, %v; want %q and %+v, %v", name, calls, got, err, tc.calls, tc.reply, tc.err)
		}
	}
}

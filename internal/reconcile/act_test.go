package reconcile_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/test/must"
)

var now = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// recorder notes each write that it is asked for, and fails one of them.
type recorder struct {
	writes []string
	fails  string
}

func (r *recorder) write(name string) error {
	if r.writes = append(r.writes, name); name == r.fails {
		return errors.New("rejected")
	}
	return nil
}

func (r *recorder) Now() time.Time                                         { return now }
func (r *recorder) PlanUnchanged(context.Context) error                    { return r.write("plan") }
func (r *recorder) WriteJournal(context.Context, v1.EtcdJournalSpec) error { return r.write("journal") }
func (r *recorder) WriteMember(context.Context, string, v1.EtcdMemberSpec) error {
	return r.write("member")
}
func (r *recorder) Call(context.Context, cluster.Call, time.Time) error { return r.write("call") }
func (r *recorder) Apply(context.Context, cluster.DesiredState) error   { return r.write("apply") }
func (r *recorder) DeleteMember(context.Context, string) error          { return r.write("delete") }

func TestWhatFollowsAFailedWrite(t *testing.T) {
	for name, tc := range map[string]struct {
		fails, want     string
		deleted, leased bool
		wantErr         bool
	}{
		"nothing fails":                    {want: "plan journal member call apply delete"},
		"the plan has changed":             {fails: "plan", want: "plan", wantErr: true},
		"the journal has changed":          {fails: "journal", want: "plan journal", wantErr: true},
		"a member has changed":             {fails: "member", want: "plan journal member", wantErr: true},
		"etcd rejects the call":            {fails: "call", want: "plan journal member call apply delete"},
		"the platform fails":               {fails: "apply", want: "plan journal member call apply delete", wantErr: true},
		"another controller has the lease": {leased: true, want: "plan journal member apply delete"},
		"a member fails with no plan":      {deleted: true, fails: "member", want: "journal member apply delete", wantErr: true},
	} {
		t.Run(name, func(t *testing.T) {
			in := &reconcile.Input{Observation: cluster.Observation{Hosts: []cluster.Host{{Name: "m1"}, {Name: "m2"}}}}
			decision := cluster.Decision{Members: map[string]v1.EtcdMemberSpec{"m1": {}}, Forget: []string{"m2"}, DesiredState: &cluster.DesiredState{}}
			if in.Plan.Deleted = tc.deleted; !tc.deleted {
				decision.Claimed, decision.Call, decision.Journal.Step = true, &cluster.Call{}, &v1.Claim{}
			}
			if tc.leased {
				decision.Journal.Step.Holder, decision.Journal.Step.HeldUntil = "other", new(metav1.NewMicroTime(now.Add(time.Second)))
			}
			w := &recorder{fails: tc.fails}
			err := reconcile.Act(t.Context(), w, "this", in, &decision)
			must.Equal(t, strings.Join(w.writes, " "), tc.want)
			must.Equal(t, err != nil, tc.wantErr)
		})
	}
}

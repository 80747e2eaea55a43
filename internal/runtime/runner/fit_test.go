package runner_test

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

func TestIsNew(t *testing.T) {
	host := v1.EtcdMemberStatus{Sequence: 7}
	for sequence, want := range map[int64]bool{6: false, 7: false, 8: true} {
		if got := runner.IsNew(&v1.Instruction{Sequence: sequence}, host); got != want {
			t.Errorf("instruction %d after 7: got %t", sequence, got)
		}
	}
	if runner.IsNew(nil, v1.EtcdMemberStatus{}) {
		t.Error("no instruction counts as a new one")
	}
}

func TestFits(t *testing.T) {
	config := &v1.MemberConfig{Revision: "r1"}
	hosts := map[string]v1.EtcdMemberStatus{
		"blank":                  {Data: v1.DataNone},
		"stray data":             {Data: v1.DataPresent},
		"failed initial member":  {Config: config, Data: v1.DataPresent},
		"emptied initial member": {Config: config, Data: v1.DataLost},
		"member":                 {ClusterID: "c1", MemberID: "a1", Config: config, Data: v1.DataPresent},
		"emptied member":         {ClusterID: "c1", MemberID: "a1", Config: config, Data: v1.DataLost},
		"unstarted joiner":       {ClusterID: "c1", MemberID: "a1", Config: config, Data: v1.DataNone},
		"no manifest":            {ClusterID: "c1", MemberID: "a1", Data: v1.DataPresent},
		"other revision":         {ClusterID: "c1", MemberID: "a1", Config: &v1.MemberConfig{Revision: "r0"}, Data: v1.DataPresent},
		"other member":           {ClusterID: "c1", MemberID: "a2", Config: config, Data: v1.DataPresent},
		"other cluster":          {ClusterID: "c2", MemberID: "a1", Config: config, Data: v1.DataPresent},
	}
	const anyStateOfA1 = "[member] [emptied member] [unstarted joiner] [other revision]"
	for task, fitting := range map[v1.Task]string{
		v1.TaskFound:    "[blank] [failed initial member]",
		v1.TaskJoin:     "[blank]",
		v1.TaskRestart:  "[member]",
		v1.TaskRetire:   anyStateOfA1 + " [no manifest]",
		v1.TaskSnapshot: anyStateOfA1,
		"Defragment":    "",
	} {
		in := &v1.Instruction{Task: task, ClusterID: "c1", MemberID: "a1", FromRevision: "r1", Config: &v1.MemberConfig{Revision: "r2"}}
		for name, host := range hosts {
			if err := runner.Fits(in, host); (err == nil) != strings.Contains(fitting, "["+name+"]") {
				t.Errorf("%s on %q: got %v, but it fits exactly %s", task, name, err, fitting)
			}
		}
	}

	for task, host := range map[v1.Task]string{v1.TaskFound: "blank", v1.TaskJoin: "blank", v1.TaskRestart: "member"} {
		if runner.Fits(&v1.Instruction{Task: task, ClusterID: "c1", MemberID: "a1", FromRevision: "r1"}, hosts[host]) == nil {
			t.Errorf("%s fits without a configuration", task)
		}
	}
}

func TestCanRead(t *testing.T) {
	for _, tc := range []struct {
		etcd, data string
		want       bool
	}{
		{"3.6.17", "3.6", true},
		{"3.7.4", "3.6", true},
		{"3.5.36", "", true},
		{"3.6.17", "3.7", false},
		{"3.5.36", "3.6", false},
		{"", "3.5", false},
	} {
		if err := runner.CanRead(&v1.MemberConfig{Version: tc.etcd}, tc.data); (err == nil) != tc.want {
			t.Errorf("etcd %q on data %q: got %v, want readable=%t", tc.etcd, tc.data, err, tc.want)
		}
	}
}

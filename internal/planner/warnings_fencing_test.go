package planner_test

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
)

func TestANodeThatARecoveryCouldNotStopIsWarnedOf(t *testing.T) {
	c := kubeadmOn("3.6.17")
	observed := c.Observe()
	expectWarnings := func(want ...string) {
		t.Helper()
		var got []string
		for _, warning := range planner.Next(controlPlaneOn("3.6.17"), observed, c.Now).Warnings {
			if warning.Reason == v1.ReasonCannotFence {
				got = append(got, warning.Message)
			}
		}
		if len(got) != len(want) || (len(got) > 0 && !strings.Contains(got[0], want[0])) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	observed.Hosts[0].Status.NoStandby = &v1.NoStandby{}
	expectWarnings()
	observed.Hosts[0].Status.UnreachedAgents = []string{"m3"}
	expectWarnings("the agent on m3 cannot be reached from m1")
	// A node that is down says nothing about the port.
	observed.Hosts[2].Reporting = false
	expectWarnings()
	observed.Hosts[0].Status.NoStandby.Error = "the standby cannot start"
	expectWarnings("m1: the standby cannot start")
}

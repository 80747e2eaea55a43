package planner_test

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

func TestAnAPIServerThatDependsOnAnotherNodeIsWarnedOf(t *testing.T) {
	for name, test := range map[string]struct {
		members    int
		listed     []int
		allMembers bool
		warns      bool
	}{
		"one other member": {members: 3, listed: []int{0}, warns: true},
		"its own member":   {members: 3, listed: []int{1}},
		"two members":      {members: 3, listed: []int{0, 2}},
		"AllMembers":       {members: 3, listed: []int{0}, allMembers: true},
		"two voters":       {members: 2, listed: []int{0}},
	} {
		p := controlPlaneOn("3.6.17")
		p.Members = test.members
		c := model.Healthy(p, test.members)
		c.BecomeKubeadm()
		server := c.Hosts[1].Actual.APIServer
		server.Endpoints = nil
		for _, i := range test.listed {
			server.Endpoints = append(server.Endpoints, c.Hosts[i].ClientURL)
		}
		c.React()

		p.AllMembers = test.allMembers
		got := slices.DeleteFunc(planner.Next(p, c.Observe(), c.Now).Warnings, func(e cluster.Event) bool { return e.Reason != v1.ReasonEndpointsInUse })
		if (len(got) > 0) != test.warns || (test.warns && !strings.Contains(got[0].Message, "on m2 reaches etcd only through m1")) {
			t.Errorf("with %s, the warnings are %v", name, got)
		}
	}
}

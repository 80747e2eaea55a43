package planner_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

func TestWhatKubeadmIsTold(t *testing.T) {
	const allMembers, released = "plan staticPods.apiServerEndpoints=AllMembers; run; ", "plan managementState=Released"
	for name, test := range map[string]struct {
		commands string
		running  bool
		back     *cluster.KubeadmRevert
	}{
		"by default":                   {"run", true, &cluster.KubeadmRevert{Endpoints: true}},
		"under AllMembers":             {allMembers + "run", true, nil},
		"on release":                   {allMembers + released, false, &cluster.KubeadmRevert{Image: true, Endpoints: true}},
		"on release with a spare":      {allMembers + "join-no-etcd m4; " + released, false, &cluster.KubeadmRevert{Image: true}},
		"with a spare that is down":    {allMembers + "join-no-etcd m4; run; runner-down m4; " + released, false, &cluster.KubeadmRevert{Image: true}},
		"on release on another minor":  {"kubernetes v1.37.0; " + released, false, &cluster.KubeadmRevert{Endpoints: true}},
		"under External membership":    {"plan staticPods.membership=External", false, nil},
		"under a KubeadmControlPlane":  {"owner a KubeadmControlPlane", false, nil},
		"on release from such a plane": {"owner a KubeadmControlPlane; " + released, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := &story{t: t}
			for command := range strings.SplitSeq("cluster hosts=4; kubeadm; kubernetes v1.34.3; "+test.commands+"; run", ";") {
				s.do(strings.Fields(command))
			}
			told := s.cluster.DesiredState
			if diff := cmp.Diff([]any{test.running, test.back}, []any{told.Kubeadm != nil, told.KubeadmRevert}); diff != "" {
				t.Errorf("whether it is told what runs, and what is handed back (-want +got):\n%s", diff)
			}
		})
	}
}

//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestBootstrapMember migrates from a single member outside the plan. That member's node then becomes the plan's third
// node.
func TestBootstrapMember(t *testing.T) {
	const selected = "e2e.invalid/etcd"
	c := newCluster(t, 1, v36, allMembers)
	host, planned := c.nodes[0], c.joinSpares("n2", "n3")
	temporary := host.awaitQuorum().MemberID
	bootstrapped := func() bool { return meta.IsStatusConditionTrue(c.plan().Status.Conditions, v1.BootstrappedCondition) }

	// etcdplan does not update the endpoints of an API server outside the plan. The test does so itself, because it
	// needs this node's kubelet later.
	host.noAPI.Store(true)
	host.write(apiServerManifest, etcdServers.ReplaceAllString(host.read(apiServerManifest), "--etcd-servers="+strings.Join(etcdURLs(c.nodes), ",")))
	for _, name := range leafCertificates {
		planned[0].sh(`rm "$1.crt" "$1.key"`, pkiDir+"/"+name)
	}
	c.kubectl("", "label", "nodes", planned[0].name, planned[1].name, selected+"=true")
	c.eventually(func() error { return errors.Join(host.hasEndpoints(c.nodes), host.query()) })
	host.noAPI.Store(false)
	c.install()
	finish := c.watch(1)

	c.scenario("HAWaitsForAThirdHost", func(t *testing.T) {
		kept := c.sameMembers()
		c.apply(newSpec(selecting(map[string]string{selected: "true"}), apiServerEndpoints(v1.EndpointsAllMembers), func(s *spec) {
			s.Bootstrap.Join = &v1.Join{Endpoints: []string{host.etcdURL}}
		}))
		c.awaitWaiting(v1.ReasonWaitingForHosts)
		c.throughout(aWhile, kept)
		expect(t, "Bootstrapped", bootstrapped(), false)
	})

	c.scenario("DelayedHATakesOver", func(t *testing.T) {
		c.edit(func(s *spec) { s.Scaling.Strategy = v1.StrategyDelayedHA })
		c.eventually(func() error { return same("Bootstrapped", bootstrapped(), true) })
		must.Check(t, same("the temporary member is listed", c.awaitMemberList().hasID(temporary), false))
		c.awaitVoters(planned...)
		c.expectEndpoints(planned...)
		c.expectStepsAmongOthers("AddLearner Promote AddLearner Promote RestartAPIServer RestartAPIServer RemoveMember")
		c.awaitWaiting(v1.ReasonWaitingForHosts)

		for _, name := range leafCertificates {
			must.Have(planned[0].keyPair(name))(t)
		}
		expect(t, "etcd serves the issued certificate", planned[0].served().Equal(must.Have(planned[0].keyPair("server"))(t).Leaf), true)
		for _, n := range planned {
			// Without these, kubeadm cannot find the member.
			expectText(t, n.read(etcdManifest), "component: etcd", "tier: control-plane", "etcd.advertise-client-urls: "+n.etcdURL)
		}
	})

	c.scenario("TheBootstrapHostBecomesTheThird", func(t *testing.T) {
		c.kubectl("", "label", "node", host.name, selected+"=true")
		c.eventually(func() error {
			must.Check(t, same("Bootstrapped", bootstrapped(), true))
			return errors.Join(c.hasVoters(c.nodes...), reports(c.plan(), v1.ReasonReconciled))
		})
		finish()
		c.expectStepsAmongOthers("StopMember AddLearner Promote")
		expect(t, "the member has the temporary ID", host.awaitQuorum().MemberID == temporary, false)
		must.Check(t, host.hasBackupOf(temporary))
		c.expectAllEndpoints()
		c.awaitGuards(c.nodes...)
	})
}

package planner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// TestRandomReplacements deletes Machines amid rollouts and faults, in both endpoint modes.
func TestRandomReplacements(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds/2; seed++ {
		f := &fleet{story: story{t: t}, random: rand.New(rand.NewPCG(seed, 1)), seed: seed}
		f.say("cluster hosts=3 staticPods.apiServerEndpoints=<AllMembers|Unmanaged>", "kubeadm", "machine m1 m2 m3", "run")
		for range 4 + f.random.IntN(12) {
			f.happen()
			for range f.random.IntN(1 + f.random.IntN(12)) {
				f.step()
			}
		}
		f.converge()
	}
}

type fleet struct {
	story
	random *rand.Rand
	seed   uint64
}

func (f *fleet) say(templates ...string) {
	for _, template := range templates {
		hosts := 3
		if f.cluster != nil {
			hosts = len(f.cluster.Hosts)
		}
		line := expand(f.random, hosts, template)
		f.printf("%s", line)
		f.do(strings.Fields(line))
	}
}

func (f *fleet) require(holds bool, otherwise string) {
	if !holds {
		f.t.Fatalf("%s (-seed=%d -seeds=2)\n%s", otherwise, f.seed, f.out.String())
	}
}

func (f *fleet) happen() {
	c := f.cluster
	host := c.Hosts[f.random.IntN(len(c.Hosts))]
	serving, voters := c.Votes()
	switch choice := f.random.IntN(8); {
	case choice < 2 && slices.Contains(c.Machines, planner.Machine{Name: "machine-" + host.Name, Host: host.Name, Hold: planner.Hold{Drain: true, PowerOff: true}}):
		f.say("delete-machine " + host.Name)
	case choice == 2:
		f.addNode()
	case choice == 3 && c.Serving(host) && serving == voters && voters == len(c.Members) && voters >= 3:
		f.say("<hang|power-off|wipe> " + host.Name)
	case choice == 4 && !host.Former:
		f.say("<recover|recover|unevictable|lead> " + host.Name)
	case choice == 5:
		f.say("plan <flags.log-level=<warn|error>|upgrade.version=3.7.4|rollout.soak=30s|suspend<=true||>>")
	default:
		f.say("wait <1s|6s|6s|1m>")
	}
}

// addNode waits, as kubeadm does, for every voter to answer and for its turn as a learner.
func (f *fleet) addNode() {
	c := f.cluster
	name := fmt.Sprint("m", len(c.Hosts)+1)
	switch serving, voters := c.Votes(); {
	case f.plan().AllMembers:
		f.say("join-no-etcd "+name, "machine "+name)
	case serving == voters && voters == len(c.Members) && versionCanJoin(c):
		f.say("join "+name, "machine "+name)
	}
}

func versionCanJoin(c *model.Cluster) bool {
	return strings.HasPrefix(c.Journal.Baseline.Version, c.ClusterVersion.Series())
}

func (f *fleet) step() planner.Decision {
	c := f.cluster
	c.Settle()
	serving, _ := c.Votes()
	before := slices.Clone(c.Members)
	served, apiServerUp, revisions := map[string]bool{}, map[*model.Host]bool{}, map[string]bool{}
	for _, host := range c.Hosts {
		apiServerUp[host] = host.Truth.APIServer != nil && c.APIServerUp(host)
		if c.Serving(host) && !c.MemberOn(host).Learner {
			served[host.Truth.MemberID], revisions[host.Truth.Config.Revision] = true, true
		}
	}
	machines := slices.Clone(c.Machines)

	d := c.Decide(f.plan())
	f.printEvents(d)
	c.Apply(d)

	for _, peer := range before {
		if !served[peer.ID] || slices.ContainsFunc(c.Members, hasID(peer.ID)) {
			continue
		}
		f.require(serving > 3, "a healthy member's removal left under three healthy voters")
		f.require(len(revisions) == 1, "a live member was removed in mid-rollout")
		for _, host := range c.Hosts {
			draining := slices.ContainsFunc(machines, func(m planner.Machine) bool { return m.Host == host.Name && !m.Drained })
			f.require(!apiServerUp[host] || !draining || !host.Node.Ready || c.APIServerUp(host), "a removal cut off "+host.Name+", which is not drained")
		}
	}
	for i, machine := range c.Machines {
		host, was := f.host(machine.Host), machines[i].Hold
		if c.MemberOn(host) != nil {
			f.require(machine.Hold.PowerOff || !was.PowerOff, "a member's Machine was let go")
			f.require(machine.Hold.Drain || !was.Drain || serving > 3 || serving == 3 && !served[host.Truth.MemberID], "a drain was let go before the successor voted")
		}
	}
	f.require(c.HasQuorum(), "the quorum is lost")
	f.runMachines()
	return d
}

// converge ends the faults, and provides a successor whenever the plan asks for one.
func (f *fleet) converge() {
	c := f.cluster
	for _, host := range c.Hosts {
		if !host.Former {
			f.say("recover " + host.Name)
		}
	}
	f.say("plan suspend")
	var d planner.Decision
	for range 300 {
		for _, host := range c.Hosts {
			if host.Leaving && c.MemberOn(host) == nil && !c.APIServerUp(host) {
				// It lost its member to a fault, and its Node has stopped being ready.
				host.Node.Ready = false
			}
		}
		d = f.step()
		deleting := slices.ContainsFunc(c.Machines, func(m planner.Machine) bool { return m.Deleting })
		switch {
		case d.Ready() && !deleting:
			return
		case d.Reason == v1.ReasonWaitingForHosts:
			f.addNode()
		case d.Reason == v1.ReasonUnplannedMember || d.Reason == v1.ReasonEndpointsInUse && !deleting:
			f.say("delete-machine HOST")
		case !d.Claimed:
			c.Now = c.Now.Add(10 * time.Second)
		}
	}
	f.printOutcome(d)
	f.printProtection()
	f.require(false, "the plan stays at "+d.Reason)
}

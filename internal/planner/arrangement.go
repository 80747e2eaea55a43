package planner

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// Arrangement is a state to keep the cluster's surroundings in. Seeing to it twice is harmless.
type Arrangement struct {
	// Cordoned is the one host that may stay cordoned by us.
	Cordoned string
	// Drain is nil unless a Drain step is in flight.
	Drain *Drain
	// Upload is nil unless a node has a snapshot that has yet to reach the bucket.
	Upload *Upload
	// Budget is nil unless the members are pods.
	Budget *Budget
	// Running is nil unless every voter runs the same, and no other controller configures the next.
	Running *Running
	// HandBack is nil while the plan manages the API servers' endpoints.
	HandBack *HandBack
	// SnapshotUse, if set, replaces the one that is stored.
	SnapshotUse *SnapshotUse

	// Holds are by Machine. One that is not named keeps what it has.
	Holds map[string]Hold
	// Guards is nil where they stay as they are.
	Guards *Guards
	// Shunned are the hosts that an evicted manager should not return to.
	Shunned []string
}

// Drain is an order to empty a host.
type Drain struct {
	Sequence int64
	Host     string
	// Strict waits for every pod. Otherwise, those that have agreed to go have Patience.
	Strict   bool
	Patience time.Duration
}

// Running is what an installer must write for its next member to be like the others.
type Running struct {
	Version, Image string
	// Flags are the plan's, with the values that result on a host.
	Flags map[string]string
	// Found are all the flags on that host which a plan could set.
	Found map[string]string
	// CanFound is true while some member would found a cluster if it were emptied.
	CanFound bool
	// APIServerEndpoints is nil unless the plan manages them, and every API server has them.
	APIServerEndpoints []string
}

// HandBack says which of an installer's settings can be as they were before the plan.
type HandBack struct {
	// Image is true once the plan is released, if every voter runs the installer's own minor.
	Image bool
	// Endpoints is true if each API server has a voter on its own host.
	Endpoints bool
}

func (s *pass) arrangement() *Arrangement {
	arrangement := &Arrangement{Cordoned: s.journal.Drained, Holds: s.holds(), Upload: s.upload(), Budget: s.budget(), SnapshotUse: s.snapshotUse()}
	if !s.membershipIsTheirs() {
		arrangement.Running, arrangement.HandBack = s.running(), s.handBack()
	}
	if s.seen.CanDrain {
		arrangement.Guards = s.guards()
	}
	for _, host := range s.seen.Hosts {
		if !s.plan.Released && !host.Former && (host.Leaving || host.Node.Cordoned) {
			arrangement.Shunned = append(arrangement.Shunned, host.Name)
		}
	}
	if step := s.journal.Step; step != nil && step.Action == v1.ActionDrain && !s.machineDrainInFlight() {
		arrangement.Drain = &Drain{
			Sequence: s.journal.Sequence, Host: step.Host, Strict: s.drainPolicy() == v1.DrainStrict, Patience: s.plan.MemberTimeout,
		}
	}
	return arrangement
}

// running leaves out what another tool has made every member run, which is about to be undone.
func (s *pass) running() *Running {
	live := s.voters.healthy().where(func(m *member) bool { return m.config != nil && m.host.Status.Manifest != nil })
	if len(live) == 0 || len(live) < len(s.voters) || s.plan.Released {
		return nil
	}
	config, manifest := live[0].config, live[0].host.Status.Manifest
	planned := config.Revision == s.plan.Config(versionOf(config)).Revision
	if config.Legacy || !planned && s.journal.Failure == nil || !live.all(func(m *member) bool { return m.runs(config) && !m.host.Status.Restarting }) {
		return nil
	}

	running := &Running{Version: config.Version, Image: manifest.Image, Flags: map[string]string{}, Found: manifest.Flags}
	// A manifest that met the plan as it was may spell a flag in another way.
	values, _ := etcdflags.Translate(manifest.Flags, minorOf(config))
	for name := range config.Flags {
		running.Flags[name] = values[name]
	}
	running.CanFound = live.first(func(m *member) bool { return m.host.Status.Manifest.CanFound }) != nil
	if s.plan.AllMembers && s.apiServerMove() == nil {
		running.APIServerEndpoints = s.apiServerEndpoints()
	}
	return running
}

func (s *pass) handBack() *HandBack {
	if s.plan.AllMembers && !s.plan.Released || len(s.voters) == 0 {
		return nil
	}
	return &HandBack{Image: s.plan.Released && s.runsKubeadmsMinor(), Endpoints: len(s.memberlessAPIServers()) == 0}
}

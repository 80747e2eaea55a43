package planner

import (
	"maps"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// restrictPeers adds the flag that admits only the members' own certificates to the peer port. As
// one of the plan's flags, it is checked, rolled out and rolled back like any other.
//
// etcd holds the members that it calls to the same name. So the flag waits until no member is
// left from a cluster that was taken over. Once a member has it, nothing takes it away again.
func (s *pass) restrictPeers() {
	name := s.seen.PeerName
	stranger := func(m *member) bool { return m.host == nil || m.Temporary }
	restricted := func(m *member) bool { return m.config != nil && m.config.Flags[etcdflags.PeerName] == name }
	mayHaveStrangers := len(s.sources()) > 0 || s.members.first(stranger) != nil
	if name == "" || mayHaveStrangers && s.members.first(restricted) == nil {
		return
	}
	flags := map[string]string{etcdflags.PeerName: name}
	maps.Copy(flags, s.plan.flags)
	s.plan.flags = flags
}

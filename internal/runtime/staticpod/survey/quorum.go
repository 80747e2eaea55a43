package survey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// voters returns the names of the voting members that match.
func (s Survey) voters(matches func(Node) bool) (names []string) {
	for _, n := range s.Nodes {
		if n.IsVoter() && matches(n) {
			names = append(names, n.Name)
		}
	}
	return names
}

func (s Survey) quorum() int { return len(s.voters(func(Node) bool { return true }))/2 + 1 }

// WithQuorum returns the nodes whose etcd has a quorum.
func (s Survey) WithQuorum() []Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !n.EtcdHasQuorum && (n.Report == nil || !n.Report.HasQuorum) })
}

// Unfenced is the error for voting members that a recovery cannot stop, and that could form a quorum.
type Unfenced struct {
	// Silent members do not answer. Running members answer, but their agents do not stop them.
	Silent, Running []string
	// NeedsSilent is false if the running members are a quorum by themselves.
	NeedsSilent bool

	causes []string
}

func (u *Unfenced) Error() string {
	if !u.NeedsSilent {
		return fmt.Sprintf("etcd runs on %s, where no agent stops it, so the old cluster would go on (%s); let this node reach their agents, or power those nodes off",
			strings.Join(u.Running, ", "), strings.Join(u.causes, "; "))
	}
	return fmt.Sprintf("%s may only be cut off from this node, and could form a quorum that still accepts writes; make sure that they are off, and then add --stopped=%s",
		strings.Join(slices.Concat(u.Silent, u.Running), ", "), strings.Join(u.Silent, ","))
}

// CheckFenced returns an error if the voting members that no agent stops could form a quorum. stopped names the
// members that a person knows to be off. That word does not count for a member whose etcd answers.
//
// A node whose agent answers is never in the way, whether it has its data or not, because the recovery stops it.
func (s Survey) CheckFenced(stopped []string) *Unfenced {
	mayVote := func(n Node) bool { return !n.IsReached() && !n.Foreign && !n.Founder }
	runs := func(n Node) bool { return n.EtcdAnswers || n.StopFault != "" }
	running := s.voters(func(n Node) bool { return mayVote(n) && runs(n) })
	silent := s.voters(func(n Node) bool { return mayVote(n) && !runs(n) && !slices.Contains(stopped, n.Name) })
	if len(running)+len(silent) < s.quorum() {
		return nil
	}
	unfenced := &Unfenced{Silent: silent, Running: running, NeedsSilent: len(running) < s.quorum()}
	for _, n := range s.Nodes {
		if slices.Contains(running, n.Name) {
			unfenced.causes = append(unfenced.causes, n.Name+": "+cmp.Or(n.StopFault, n.Silence))
		}
	}
	return unfenced
}

// CheckNames returns an error if a name is no member's.
func (s Survey) CheckNames(stopped []string) error {
	var known []string
	for _, n := range s.Nodes {
		known = append(known, n.Name)
	}
	for _, name := range stopped {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--stopped names %q, which is not a member; the members are %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// CheckAlone returns an error if another node has begun a recovery of its own.
func (s Survey) CheckAlone() error {
	for _, n := range s.Nodes {
		if !n.Local && !n.Founder && !n.Foreign && n.Report != nil && n.Report.Recovering {
			return fmt.Errorf("a recovery has begun on %s; let it finish, or run its command there again", n.Name)
		}
	}
	return nil
}

// MovedSince reports whether the logs show that the cluster has had a quorum since an earlier survey. Only a quorum
// elects a leader, which begins its term with an entry, and only a quorum commits an entry.
func (s Survey) MovedSince(earlier Survey) bool {
	var term, index uint64
	for _, n := range earlier.Nodes {
		if log := earlier.Log(n); log != nil {
			term, index = max(term, log.Term), max(index, log.Index)
		}
	}
	return slices.ContainsFunc(s.Nodes, func(n Node) bool {
		// A log that was not read before may always have been further on.
		wasRead := slices.ContainsFunc(earlier.Nodes, func(e Node) bool { return e.Address == n.Address && earlier.Log(e) != nil })
		log := s.Log(n)
		return wasRead && log != nil && (log.Term > term || log.Committed > index)
	})
}

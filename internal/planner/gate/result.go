// Package gate holds the result of a safety check. Waiting is an ordinary result, not an error.
package gate

import (
	"cmp"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Result is open, pending or closed. The zero value is closed, so a check that forgets to set a
// result blocks its step.
type Result struct {
	open bool
	// Reason and Message say why the result is not open. They become the Ready condition.
	Reason, Message string
	// Needs is what the check asks for.
	Needs Needs
}

// Needs is the work that a check needs done. A check only reads, so the planner does this work.
type Needs struct {
	// Preflights are the configurations that hosts should try out.
	Preflights []Preflight
	// Hashing asks for the voters' data to be compared.
	Hashing *cluster.Hashing
	// RecordLoneVoter asks for a comparison to be recorded with no hashing, because only one voter is healthy.
	RecordLoneVoter bool
}

// Preflight asks one host to try out a configuration before any member is stopped.
type Preflight struct {
	Host   string
	Config v1.MemberConfig
}

// Open returns the result of a check that passes.
func Open() Result { return Result{open: true} }

// Closed returns the result of a check that fails. The message gives the cause, and what would open the gate.
func Closed(reason, format string, args ...any) Result {
	return Result{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Pending returns the result of a check that will pass with no help.
func Pending(format string, args ...any) Result {
	return Closed(v1.ReasonProgressing, format, args...)
}

// IsOpen reports whether the check passes.
func (r Result) IsOpen() bool { return r.open }

// IsPending reports whether the check will pass with no help.
func (r Result) IsPending() bool { return r.Reason == v1.ReasonProgressing }

// IsClosed reports whether the check is neither open nor pending.
func (r Result) IsClosed() bool { return !r.IsOpen() && !r.IsPending() }

// MoreSevereThan reports whether a person needs to hear r more than other.
func (r Result) MoreSevereThan(other Result) bool { return r.severity() > other.severity() }

func (r Result) severity() int {
	switch {
	case r.IsOpen():
		return 0
	case r.IsPending():
		return 1
	case r.Reason == v1.ReasonDataDiverged:
		// Once a person has asked to replace the diverged member, whatever blocks its removal matters as much.
		return 2
	case cluster.IsStalled(r.Reason):
		return 4
	case r.Reason == v1.ReasonQuorumLost:
		return 3
	default:
		return 2
	}
}

// MostSevere returns the first of the most severe results, with the needs of all of them.
// With no results, it is open.
func MostSevere(results ...Result) Result {
	worst, needs := Open(), Needs{}
	for _, r := range results {
		if r.MoreSevereThan(worst) {
			worst = r
		}
		needs = needs.With(r.Needs)
	}
	worst.Needs = needs
	return worst
}

// With returns the needs of both.
func (n Needs) With(other Needs) Needs {
	return Needs{
		Preflights:      append(slices.Clip(n.Preflights), other.Preflights...),
		Hashing:         cmp.Or(n.Hashing, other.Hashing),
		RecordLoneVoter: n.RecordLoneVoter || other.RecordLoneVoter,
	}
}

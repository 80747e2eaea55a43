package sim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

// manyPasses takes an undisturbed cluster through a few steps.
const manyPasses = "pass; pass; pass; wait 2s; pass; pass; pass; wait 1m; pass; pass; pass; pass; wait 2s; pass; pass; pass"

var rotationEvents = []string{
	"plan ca=now",
	"plan ca=now; " + manyPasses,
	"plan ca=",
	"plan trustPrevious=<false|false|>",
	"plan trustPrevious=false; " + manyPasses,
	manyPasses + "; " + manyPasses,
	"crashes <both-cas|both-cas|one-ca> <|HOST>; " + manyPasses + "; wait 6m; pass; pass",
}

// withRotations gives some histories a CA, and scatters edits of spec.certificates over them.
func withRotations(seed uint64, hosts int, script []string) []string {
	r := dice{rand.New(rand.NewPCG(seed, 3)), hosts}
	if r.IntN(6) > 0 {
		return script
	}
	script[0] += " certificates=on"
	for range 1 + r.IntN(5) {
		script = slices.Insert(script, 1+r.IntN(len(script)), strings.Split(r.oneOf(rotationEvents), "; ")...)
	}
	// The other faults then fall into any stage of a rotation.
	beginning := "plan ca=now" + strings.Repeat("; "+manyPasses, r.IntN(7)) + r.expand("<|; plan trustPrevious=false>")
	return slices.Insert(script, 3, strings.Split(beginning, "; ")...)
}

// setCertificates is set for spec.certificates, and reports whether the key was one of its own.
func (w *world) setCertificates(key, value string) bool {
	switch spec := &w.object.Spec.Certificates; key {
	case "certificates":
		w.hasCA = true
	case "ca":
		if spec.CAIssuedAfter = ""; value != "" {
			spec.CAIssuedAfter = w.Now.Format(time.RFC3339)
		}
	case "trustPrevious":
		if spec.TrustPreviousCA = nil; value != "" {
			spec.TrustPreviousCA, w.cutOffAskedFor = new(false), true
		}
	default:
		return false
	}
	return true
}

// accepts reports whether a program that trusts some CAs accepts every certificate of a host. Until the stage Retire,
// the previous CA may be the only one that vouches for the serving certificate.
func (w *world) accepts(trusts []string, host *model.Host) bool {
	cas := host.Actual.Certificates
	needsPrevious := w.SchedulesMembers && cas.Previous != "" && cas.Stage != v1.CARetire
	return slices.Contains(trusts, cas.CA.ID) && (!needsPrevious || slices.Contains(trusts, cas.Previous))
}

// checkTrust requires that new connections would work between any two voters, and from each API server that stays to each voter.
func (w *world) checkTrust() {
	if !w.hasCA {
		return
	}
	voters := w.hostsWhere(func(h *model.Host) bool {
		member := w.Member(h.Actual.MemberID)
		return member != nil && !member.Learner && h.Actual.ClusterID == w.ID && h.Actual.Data == v1.DataPresent
	})
	for _, voter := range voters {
		require(w.cutOffAskedFor || slices.Contains(voter.Trusts, "ca1"), "the first CA's clients were cut off with no order")
		for _, other := range voters {
			require(w.accepts(voter.Trusts, other), "two voters could not talk")
		}
		for _, node := range w.Hosts {
			if node.Actual.APIServer == nil || node.Leaving || node.Actual.Certificates == nil {
				continue
			}
			cas := voter.Actual.Certificates
			// A member that kubeadm has just joined lacks the previous CA's signature until its agent gets a request.
			justJoined := cas.Previous != "" && voter.Spec.CARotation == nil && !slices.Contains(node.Actual.APIServer.Endpoints, voter.ClientURL)
			crossSigned := cas.Previous != "" && (cas.Stage != v1.CARetire || justJoined) && slices.Contains(node.APIServerTrusts, cas.Previous)
			require(w.accepts(voter.Trusts, node) && (crossSigned || w.accepts(node.APIServerTrusts, voter)), "an API server could not talk to a voter")
		}
	}
}

// checkRotationStep requires that new certificates are a planned change.
func (w *world) checkRotationStep(d cluster.Decision) {
	if d.Claimed && d.Journal.Step.Action == v1.ActionRotateCA {
		serving, voters := w.Votes()
		require(serving == voters, "certificates were replaced while a member was down")
		w.checkPlanned()
	}
}

// checkCAIsReady requires that a Ready plan has the CA that it asks for.
func (w *world) checkCAIsReady(host *model.Host) {
	if cas := host.Actual.Certificates; cas != nil {
		require(!cas.CA.IssuedAt.Time.Before(w.plan.CAIssuedAfter), "Ready with a CA that is too old")
		alone := len(host.Trusts) == 1 && (host.Actual.APIServer == nil || len(host.APIServerTrusts) == 1)
		require(alone || (!w.plan.CutsOffPreviousCA && cas.Previous != ""), "Ready while a member trusts a CA that the plan does not")
	}
}

// followRotationAdvice does what a message about spec.certificates asks.
func (w *world) followRotationAdvice(d cluster.Decision) bool {
	switch {
	case strings.Contains(d.Message, "no rotation starts while this field is false"):
		w.do("plan trustPrevious=")
	case strings.Contains(d.Message, "first set trustPreviousCA to false"):
		w.do("plan trustPrevious=false")
	default:
		return false
	}
	return true
}

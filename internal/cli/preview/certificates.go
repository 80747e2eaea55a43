package preview

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// useCA gives the model the CA that the cluster has before the old plan, if either plan says anything about the CA.
// The old plan then replaces a CA that is too old, so the model trusts the previous CA as the real cluster does.
func (ch change) useCA(c modelCluster) {
	next := plan.Parse(ch.next)
	// The model's clock must be past any time that a valid plan can name.
	c.Now = slices.MaxFunc([]time.Time{c.Now, next.CAIssuedAfter}, time.Time.Compare)
	if ch.old == nil {
		if !next.CAIssuedAfter.IsZero() {
			c.UseCA(next.CAIssuedAfter)
		}
		return
	}

	switch old := plan.Parse(ch.old); {
	case old.CAIssuedAfter.IsZero() && next.CAIssuedAfter.IsZero() && old.CASecret == next.CASecret && old.CutsOffPreviousCA == next.CutsOffPreviousCA:
	case old.CutsOffPreviousCA:
		c.UseCA(old.CAIssuedAfter)
	default:
		c.UseCA(time.Time{})
		if old.CAIssuedAfter.IsZero() && next.CutsOffPreviousCA && next.CAIssuedAfter.IsZero() && old.CASecret == next.CASecret {
			// An earlier commit may have named another Secret, or have set a time that is gone from the plan.
			c.NamedCA = "earlier"
		}
	}
}

// editsCertificates reports whether the change edits spec.certificates. It needs an old plan.
func (ch change) editsCertificates() bool {
	old, next := plan.Parse(ch.old), plan.Parse(ch.next)
	return !old.CAIssuedAfter.Equal(next.CAIssuedAfter) || old.CutsOffPreviousCA != next.CutsOffPreviousCA
}

// refusesFutureCA reports whether the new plan asks for a CA from the future, and records the rejection. The model
// cannot tell, because its clock is not the real one.
func (p *Plan) refusesFutureCA(ch change) bool {
	next := plan.Parse(ch.next)
	errs := next.CertificateErrors(time.Now())
	if len(errs) == 0 || next.Released {
		return false
	}
	p.Verdict, p.Reason, p.Message = Refused, v1.ReasonInvalidPlan, plan.Describe(errs)
	return true
}

// noteRotation says what a rotation assumes, and what it cuts off.
func (p *Plan) noteRotation(ch change, r run) {
	has := func(stage v1.CAStage) bool {
		return slices.ContainsFunc(r.Steps, func(step *v1.Claim) bool { return step.CAStage == stage })
	}
	next := plan.Parse(ch.next)
	if has(v1.CAIssue) {
		p.note("The CA cannot be known offline. If the CA in use is already what the plan asks for, no certificate changes. "+
			"Otherwise a revert does not bring the previous CA back once %s has begun, and its clients keep working until you set spec.certificates.trustPreviousCA to false.", v1.ActionRotateCA)
	}
	if has(v1.CAIssue) && next.External {
		p.note("Under a KubeadmControlPlane the controller refuses this. Any other controller that adds nodes must get the new CA from you.")
	}
	if has(v1.CARetire) {
		p.note("If the members still trust a previous CA, this cuts off %s.", plan.CutOffBy(next))
	}
	if ch.old == nil && ch.next.Spec.StaticPods != nil && !next.CAIssuedAfter.IsZero() {
		p.note("The CA cannot be known offline. If it is older than spec.certificates.caIssuedAfter, the controller replaces it.")
	}
}

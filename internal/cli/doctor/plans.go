package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (p Plan) key() string { return p.Namespace + "/" + p.Name }

func (p Plan) condition(name string) *metav1.Condition {
	return apimeta.FindStatusCondition(p.Status.Conditions, name)
}

// about returns a command of etcdplan that acts on a plan.
func (j *judge) about(p Plan, words ...string) string {
	return j.command(append(words, "--plan", p.Name, "-n", p.Namespace)...)
}

// planOf finds a plan by its NAMESPACE/NAME. An empty key finds the control plane's plan.
func (j *judge) planOf(key string) (Plan, bool) {
	for _, p := range cmp.Or(j.API, &API{}).Plans {
		if p.key() == key || (key == "" && p.Spec.StaticPods != nil) {
			return p, true
		}
	}
	return Plan{}, false
}

// checkPlans passes on what the controller has found, unless its report is stale.
func (j *judge) checkPlans() {
	var fine, backedUp []string
	var lastState, lastBackup string
	for _, p := range j.API.Plans {
		ready := p.condition(meta.ReadyCondition)
		switch {
		case j.has(Database, "", Problem):
			j.add(Skipped, Plans, p.key(), "the controller cannot update the report while etcd rejects writes", "run this command again once the alarm is gone")
			continue
		case p.Stale != "":
			j.quote(Problem, Plans, p.key(), "the report is stale: "+strings.ToLower(p.Stale[:1])+p.Stale[1:], "run `etcdplan doctor` as root on a control-plane node")
			j.add(Skipped, Backups, p.key(), "only a current report says whether the backups work", "fix what makes the report stale")
			continue
		case ready == nil || p.Status.ObservedGeneration != p.Generation:
			j.add(Skipped, Plans, p.key(), "the controller has not reported on the latest spec yet", "run this command again in a moment")
			continue
		}
		fine, lastState = append(fine, p.key()), ready.Message
		j.checkPlan(p, ready)
		if current := j.checkBackups(p); current != "" {
			backedUp, lastBackup = append(backedUp, p.key()), current
		}
	}
	j.passPlans(Plans, fine, lastState, "ready, or on their way")
	j.passPlans(Backups, backedUp, lastBackup, "with current backups in a bucket")
}

// passPlans quotes the controller for one plan, and counts several plans.
func (j *judge) passPlans(check Check, plans []string, ofOne, ofSeveral string) {
	if len(plans) == 1 {
		j.pass(check, "%s: %s", plans[0], ofOne)
	} else if len(plans) > 1 {
		j.pass(check, "%d plans %s", len(plans), ofSeveral)
	}
}

func (j *judge) checkPlan(p Plan, ready *metav1.Condition) {
	status := j.about(p, "status")
	lookUp := "run " + status + ", and look " + ready.Reason + " up in the manual's page Reasons"
	switch waits := []string{v1.ReasonProgressing, v1.ReasonOutsideWindow, v1.ReasonSuspended}; {
	case apimeta.IsStatusConditionTrue(p.Status.Conditions, meta.StalledCondition):
		j.add(Problem, Plans, p.key(), "the plan is stalled ("+ready.Reason+"): "+ready.Message, lookUp)
	case ready.Status == metav1.ConditionTrue || slices.Contains(waits, ready.Reason):
	case ready.Reason == v1.ReasonRevisionUnstable:
		j.add(Warning, Plans, p.key(), ready.Message, "let the other tool finish, and follow the plan with "+status)
	default:
		j.add(Problem, Plans, p.key(), "the plan is not ready ("+ready.Reason+"): "+ready.Message, lookUp)
	}
	if p.Spec.Suspend {
		j.add(Warning, Plans, p.key(), "the plan is suspended, so etcdplan repairs nothing", "remove spec.suspend from git, or run "+j.about(p, "resume"))
	}
	for _, warning := range p.Status.Warnings {
		j.quote(Warning, Plans, p.key(), warning, "run "+status)
	}

	// The agents know more of a control plane's members. During a step, a member is down on purpose.
	if (p.Spec.StaticPods != nil && len(j.Nodes) > 0) || ready.Reason == v1.ReasonProgressing || p.Status.Phase == v1.PhaseStopped {
		return
	}
	for _, m := range p.Status.Members {
		if m.Healthy || m.Learner {
			continue
		}
		fix := "run `etcdplan doctor` as root on the member's node"
		if p.Spec.StaticPods == nil {
			fix = "read etcd's log with " + j.kubectl("-n", p.Namespace, "logs", m.Name+"-0", "-c", "etcd")
		}
		// Nothing replaces a member without a quorum.
		if apimeta.IsStatusConditionTrue(p.Status.Conditions, v1.AvailableCondition) {
			fix += ". If the member cannot come back, run " + j.about(p, "replace", m.ID)
		}
		j.add(Problem, Members, p.Namespace+"/"+cmp.Or(m.Name, m.ID), cmp.Or(m.Message, "the member is not healthy"), fix)
	}
}

// checkBackups returns the controller's message if the plan has current backups in a bucket.
func (j *judge) checkBackups(p Plan) (current string) {
	backedUp := p.condition(v1.BackedUpCondition)
	if backedUp == nil {
		backedUp = &metav1.Condition{Message: "the controller does not report on backups"}
	}
	worker := "read the worker's log with " + j.kubectl("-n", p.Namespace, "logs", "deployment/"+p.Name+"-backup-worker")
	if p.Spec.Snapshots.URL == "" {
		worker = "run " + j.about(p, "status") + " to see what is in the way"
	}
	tell := func(result Result, fix string) { j.add(result, Backups, p.key(), backedUp.Message, fix) }
	switch backedUp.Reason {
	case v1.ReasonBackupCurrent:
		return backedUp.Message
	case v1.ReasonBackupOnMembersOnly:
		j.add(Warning, Backups, p.key(), "the snapshots are current, but only on the members' own disks, and hold no later change", "name a bucket in spec.snapshots.url")
	case v1.ReasonBackupsOff:
		tell(Warning, "back the cluster up with another tool, or let the plan manage the cluster with a schedule in spec.snapshots")
	case v1.ReasonBackupFailed:
		tell(Problem, "correct what the message names, or "+worker+". Then run "+j.about(p, "backup", "now"))
	case v1.ReasonBackupStale:
		tell(Problem, worker)
	case v1.ReasonRestoreTestFailed:
		tell(Problem, "correct the Secret or the identity that the message names. If it names a damaged object, run "+j.about(p, "backup", "now"))
	default:
		tell(Skipped, "run this command again once the plan is Ready")
	}
	return ""
}

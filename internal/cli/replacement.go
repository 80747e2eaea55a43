package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// replacement is a request to replace a member, or its withdrawal, against a plan as it was read.
type replacement struct {
	plan   *v1.EtcdLifecyclePlan
	member v1.MemberStatus
	cancel bool
	// requested and committed say whether the annotation and the spec list the member.
	requested, committed bool
}

// whyNoReplacement says why the plan would ignore a request. It is empty if the plan would act.
func whyNoReplacement(plan *v1.EtcdLifecyclePlan) string {
	switch static := plan.Spec.StaticPods; {
	case plan.Spec.ManagementState == v1.Released:
		return "spec.managementState is Released, so no member is replaced; set it to Managed first"
	case static != nil && static.Membership == v1.MembershipExternal:
		return "spec.staticPods.membership is External, so another controller adds and removes members; " +
			"replace the member through that controller, for example by deleting its Machine"
	case len(plan.Status.Members) == 0:
		return "status.members is empty; check that the controller runs, and what the plan's Ready condition says"
	default:
		return ""
	}
}

func newReplacement(plan *v1.EtcdLifecyclePlan, nameOrID string, cancel bool) (replacement, error) {
	member, err := findMember(plan, nameOrID)
	if err != nil {
		if !cancel || !listsID(requestedIDs(plan), nameOrID) {
			return replacement{}, err
		}
		member.ID = nameOrID // a request can outlive its member
	}
	return replacement{
		plan: plan, member: member, cancel: cancel,
		requested: listsID(requestedIDs(plan), member.ID),
		committed: listsID(plan.Spec.Replacement.Members, member.ID),
	}, nil
}

// changes reports whether the annotation must change. A repeated request or withdrawal writes nothing, because the
// planner treats any change to the list as an edit, and so ends the backoff of a failed step.
func (r replacement) changes() bool {
	if r.cancel {
		return r.requested
	}
	return !r.requested && !r.committed
}

// annotated returns a copy of the plan with the request added or withdrawn. It also drops the requests for members
// that no longer exist, unless status.members is empty and so proves nothing.
func (r replacement) annotated() *v1.EtcdLifecyclePlan {
	plan := r.plan.DeepCopy()
	ids := slices.DeleteFunc(requestedIDs(plan), func(id string) bool {
		return sameID(id, r.member.ID) || (len(plan.Status.Members) > 0 && !slices.ContainsFunc(plan.Status.Members, hasID(id)))
	})
	if !r.cancel {
		ids = append(ids, r.member.ID)
	}
	if len(ids) == 0 {
		delete(plan.Annotations, v1.ReplaceAnnotation)
	} else {
		metav1.SetMetaDataAnnotation(&plan.ObjectMeta, v1.ReplaceAnnotation, strings.Join(ids, ","))
	}
	return plan
}

// outcome says what was asked, and what follows from it.
func (r replacement) outcome() []string {
	plan, member := client.ObjectKeyFromObject(r.plan), memberLabel(r.member)
	switch {
	case r.cancel && r.requested:
		return []string{fmt.Sprintf("Withdrew the request that %s replace %s. Steps already taken are not undone.", plan, member)}
	case r.cancel:
		return []string{fmt.Sprintf("%s has no request to replace %s. Nothing changed.", plan, member)}
	case r.committed:
		return r.withForecast(fmt.Sprintf("%s already lists %s in spec.replacement.members. Nothing changed.", plan, member))
	case r.requested:
		return r.withForecast(fmt.Sprintf("%s has already been asked to replace %s. Nothing changed.", plan, member))
	default:
		return r.withForecast(fmt.Sprintf("Asked %s to replace %s.", plan, member))
	}
}

func (r replacement) withForecast(asked string) []string {
	if !r.member.Healthy {
		return []string{asked, "The member is unhealthy. If it has failed, it is removed first, and its replacement joins afterwards."}
	}
	lines := []string{asked, "The member is healthy, so it is removed after its replacement has become a voting member."}
	if static := r.plan.Spec.StaticPods; static != nil {
		lines = append(lines, "The replacement needs a selected node that has no member.")
		if static.APIServerEndpoints != v1.EndpointsAllMembers {
			lines = append(lines, "You must also remove the member's node. Without spec.staticPods.apiServerEndpoints: AllMembers, "+
				"the API server on that node depends on the member.")
		}
	}
	return lines
}

// notes returns the consequences that the user may not expect.
func (r replacement) notes() []string {
	var notes []string
	if r.cancel && r.committed {
		notes = append(notes, fmt.Sprintf("%s is still in spec.replacement.members; remove it there to keep the member.", r.member.ID))
	}
	if r.plan.Spec.Suspend && !r.cancel {
		notes = append(notes, "the plan is suspended, so nothing happens until it is resumed.")
	}
	if note := r.retryNote(); note != "" {
		notes = append(notes, note)
	}
	return notes
}

// retryNote says when a new request also retries a failed rollout, and is empty otherwise. It follows
// retryRequested in the planner's journal package. The note has to state a condition, because only the
// EtcdJournal records which member failed.
func (r replacement) retryNote() string {
	stalled := apimeta.FindStatusCondition(r.plan.Status.Conditions, meta.StalledCondition)
	if r.cancel || !r.changes() || stalled == nil || stalled.Status != metav1.ConditionTrue {
		return ""
	}
	switch stalled.Reason {
	case v1.ReasonHalted:
		return "the plan is Halted, so this request also retries the failed rollout."
	case v1.ReasonRolledBack:
		return fmt.Sprintf("the plan is RolledBack. This request retries the failed rollout only if %s is the member that failed.", memberLabel(r.member))
	default:
		return ""
	}
}

func requestedIDs(plan *v1.EtcdLifecyclePlan) []string {
	return strings.Fields(strings.ReplaceAll(plan.Annotations[v1.ReplaceAnnotation], ",", " "))
}

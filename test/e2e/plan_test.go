//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	fluxmeta "github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// promptly limits a wait for something that needs no restart.
	promptly = 90 * time.Second
	// aWhile is several times as long as the controller would need to begin a step by mistake.
	aWhile = 6 * time.Second
	// freeTextFlag is an etcd flag that accepts any text, and has no effect.
	freeTextFlag = "distributed-tracing-instance-id"
)

type (
	spec   = v1.EtcdLifecyclePlanSpec
	change = func(*spec)
)

func newSpec(changes ...change) spec {
	s := spec{StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: v36}}
	for _, change := range changes {
		change(&s)
	}
	return s
}

func toVersion(version string) change { return func(s *spec) { s.Upgrade.Version = version } }
func toImage(image string) change     { return func(s *spec) { s.Upgrade.Image = image } }
func members(count int32) change      { return func(s *spec) { s.Scaling.Members = count } }
func suspended(is bool) change        { return func(s *spec) { s.Suspend = is } }
func drain(p v1.DrainPolicy) change   { return func(s *spec) { s.Rollout.Drain = p } }
func noFlag(name string) change       { return func(s *spec) { delete(s.Flags, name) } }
func revertTo(to spec) change         { return func(s *spec) { *s = *to.DeepCopy() } }

func state(to v1.ManagementState) change { return func(s *spec) { s.ManagementState = to } }

func apiServerEndpoints(policy v1.EndpointsPolicy) change {
	return func(s *spec) { s.StaticPods.APIServerEndpoints = policy }
}

func membership(owner v1.Membership) change {
	return func(s *spec) { s.StaticPods.Membership = owner }
}

func selecting(labels map[string]string) change {
	return func(s *spec) { s.StaticPods.NodeSelector = labels }
}

func automaticAfter(unhealthyFor time.Duration) change {
	return func(s *spec) {
		s.Replacement.Policy, s.Replacement.UnhealthyFor = v1.ReplaceAutomatic, &metav1.Duration{Duration: unhealthyFor}
	}
}

func memberTimeout(timeout time.Duration) change {
	return func(s *spec) { s.Rollout.MemberTimeout = &metav1.Duration{Duration: timeout} }
}

func replacing(id string) change {
	return func(s *spec) { s.Replacement.Members = append(s.Replacement.Members, id) }
}

func flag(name, value string) change {
	return func(s *spec) {
		if s.Flags == nil {
			s.Flags = map[string]apiextensionsv1.JSON{}
		}
		raw, _ := json.Marshal(value) // a string always encodes
		s.Flags[name] = apiextensionsv1.JSON{Raw: raw}
	}
}

func (c *testCluster) plan() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	return get(c, c.key.Namespace, c.key.Name, &v1.EtcdLifecyclePlan{})
}

// apply creates the plan, for a cluster that has none.
func (c *testCluster) apply(s spec) {
	c.t.Helper()
	plan := v1.EtcdLifecyclePlan{Spec: s}
	plan.APIVersion, plan.Kind, plan.Namespace, plan.Name = v1.GroupVersion.String(), v1.PlanKind, c.key.Namespace, c.key.Name
	c.kubectl(string(must.Have(json.Marshal(plan))(c.t)), "apply", "-f", "-")
}

// edit changes the plan, and returns its spec as it was.
func (c *testCluster) edit(changes ...change) spec {
	c.t.Helper()
	before := c.plan()
	after := before.DeepCopy()
	for _, change := range changes {
		change(&after.Spec)
	}
	c.api(func(ctx context.Context, api client.Client) error {
		return api.Patch(ctx, after.DeepCopy(), client.MergeFrom(before))
	})
	return before.Spec
}

// reports checks the Ready condition of the plan's current generation.
func reports(plan *v1.EtcdLifecyclePlan, reason string, parts ...string) error {
	ready := meta.FindStatusCondition(plan.Status.Conditions, fluxmeta.ReadyCondition)
	switch {
	case ready == nil || plan.Status.ObservedGeneration != plan.Generation:
		return fmt.Errorf("generation %d of the plan has no report", plan.Generation)
	case ready.Reason != reason || (ready.Status == metav1.ConditionTrue) != (reason == v1.ReasonReconciled):
		return fmt.Errorf("want %s, got Ready=%s %s: %s", reason, ready.Status, ready.Reason, ready.Message)
	}
	return mentions(ready.Message, parts...)
}

func readyMessage(plan *v1.EtcdLifecyclePlan) string {
	if ready := meta.FindStatusCondition(plan.Status.Conditions, fluxmeta.ReadyCondition); ready != nil {
		return ready.Message
	}
	return ""
}

func isStalled(plan *v1.EtcdLifecyclePlan) bool {
	return meta.IsStatusConditionTrue(plan.Status.Conditions, fluxmeta.StalledCondition)
}

// await waits until the plan reports the reason. It fails the test at once if a rollout has unexpectedly been rolled
// back or halted.
func (c *testCluster) await(limit time.Duration, reason string, parts ...string) (plan *v1.EtcdLifecyclePlan) {
	c.t.Helper()
	c.within(limit, func() error {
		c.t.Helper()
		plan = c.plan()
		err := reports(plan, reason, parts...)
		if err != nil && (reports(plan, v1.ReasonRolledBack) == nil || reports(plan, v1.ReasonHalted) == nil) {
			c.t.Fatal(err)
		}
		return err
	})
	return plan
}

func (c *testCluster) awaitReady() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	return c.await(changeTimeout, v1.ReasonReconciled)
}

// awaitObserved waits for a report on the plan's current generation, whatever it says.
func (c *testCluster) awaitObserved() {
	c.t.Helper()
	c.eventually(func() error {
		plan := c.plan()
		return same("the observed generation", plan.Status.ObservedGeneration, plan.Generation)
	})
}

// awaitWaiting waits until the plan reports a closed gate, and checks that the plan is not stalled.
func (c *testCluster) awaitWaiting(reason string, parts ...string) {
	c.t.Helper()
	expect(c.t, "Stalled", isStalled(c.await(promptly, reason, parts...)), false)
}

func (c *testCluster) awaitStalled(reason string, parts ...string) *v1.EtcdLifecyclePlan {
	c.t.Helper()
	limit := promptly
	if reason == v1.ReasonRolledBack || reason == v1.ReasonHalted {
		limit = waitTimeout
	}
	plan := c.await(limit, reason, parts...)
	expect(c.t, "Stalled", isStalled(plan), true)
	return plan
}

func (c *testCluster) release() {
	c.t.Helper()
	c.edit(state(v1.Released))
	expect(c.t, "phase", c.awaitReady().Status.Phase, v1.PhaseReleased)
}

// noNewStep returns a check that the EtcdJournal has claimed no step since this call.
func (c *testCluster) noNewStep() func() error {
	c.t.Helper()
	sequence := func() int64 { return get(c, c.key.Namespace, c.key.Name, &v1.EtcdJournal{}).Spec.Sequence }
	before := sequence()
	return func() error { return same("the latest step", sequence(), before) }
}

// events returns the plan's Events since the last call of forgetEvents, oldest first.
func (c *testCluster) events() []corev1.Event {
	c.t.Helper()
	events := list(c, &corev1.EventList{}, client.InNamespace(c.key.Namespace), client.MatchingFields{"involvedObject.kind": v1.PlanKind}).Items
	events = slices.DeleteFunc(events, func(event corev1.Event) bool { return c.earlier[event.UID] })
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return timeOf(a).Compare(timeOf(b)) })
	return events
}

func timeOf(event corev1.Event) time.Time {
	if event.EventTime.IsZero() {
		return event.FirstTimestamp.Time
	}
	return event.EventTime.Time
}

func (c *testCluster) forgetEvents() {
	c.t.Helper()
	if c.earlier == nil {
		c.earlier = map[types.UID]bool{}
	}
	for _, event := range c.events() {
		c.earlier[event.UID] = true
	}
}

var actions = []v1.Action{
	v1.ActionCreateCluster, v1.ActionAdopt, v1.ActionAddLearner, v1.ActionPromote, v1.ActionMoveLeader, v1.ActionRemoveMember,
	v1.ActionRestart, v1.ActionStopMember, v1.ActionSnapshot, v1.ActionEnableDowngrade, v1.ActionCancelDowngrade,
	v1.ActionDisarmAlarm, v1.ActionRestartAPIServer, v1.ActionDrain, v1.ActionCompact, v1.ActionDefragment,
}

func (c *testCluster) steps() []corev1.Event {
	c.t.Helper()
	return slices.DeleteFunc(c.events(), func(event corev1.Event) bool { return !slices.Contains(actions, v1.Action(event.Reason)) })
}

// expectSteps checks the actions that the plan's Events record. It waits a little, because Events are sent in the
// background. It ignores MoveLeader, unless want names that action.
func (c *testCluster) expectSteps(want string) {
	c.t.Helper()
	c.expectStepsBut(want, v1.ActionMoveLeader)
}

// expectStepsAmongOthers is like expectSteps, but ignores every action that want does not name.
func (c *testCluster) expectStepsAmongOthers(want string) {
	c.t.Helper()
	c.expectStepsBut(want, actions...)
}

func (c *testCluster) expectStepsBut(want string, optional ...v1.Action) {
	c.t.Helper()
	c.within(30*time.Second, func() error {
		var got []string
		for _, step := range c.steps() {
			if !slices.Contains(optional, v1.Action(step.Reason)) || slices.Contains(strings.Fields(want), step.Reason) {
				got = append(got, step.Reason)
			}
		}
		return same("steps", strings.Join(got, " "), want)
	})
	c.forgetEvents()
}

// awaitWarning waits until the Warning Events with this reason, taken together, mention all the parts.
func (c *testCluster) awaitWarning(reason string, parts ...string) {
	c.t.Helper()
	c.within(promptly, func() error {
		var text string
		for _, event := range c.events() {
			if event.Type == corev1.EventTypeWarning && event.Reason == reason {
				text += event.Reason + ": " + event.Message + "\n"
			}
		}
		return mentions(text, append(parts, reason)...)
	})
}

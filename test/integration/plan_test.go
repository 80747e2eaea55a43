package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	contract "github.com/fluxcd/pkg/runtime/conditions/check"
	"github.com/fluxcd/pkg/runtime/patch"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

type spec = v1.EtcdLifecyclePlanSpec

// testCluster is one plan, with a writer, and every revision that the plan has had.
type testCluster struct {
	*env
	key        types.NamespacedName
	spec       spec
	generation int64
	uid        types.UID
	seenEvents int

	historyMu sync.Mutex
	history   []*v1.EtcdLifecyclePlan
	// cursor is where the next wait begins, so that no revision is skipped or read twice.
	cursor int

	writer      *rehearsal.Writer
	stopWriting func()
}

func planned(members int32, version string, changes ...func(*spec)) spec {
	s := spec{Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: members}, Upgrade: v1.Upgrade{Version: version}}
	if members < 3 {
		s.Scaling.Strategy = v1.StrategyUnsafe
	}
	for _, change := range changes {
		change(&s)
	}
	return s
}

func toVersion(version string) func(*spec) { return func(s *spec) { s.Upgrade.Version = version } }
func toMembers(n int32) func(*spec)        { return func(s *spec) { s.Scaling.Members = n } }
func allowDowngrade(s *spec)               { s.Upgrade.AllowDowngrade = true }
func replacing(ids ...string) func(*spec)  { return func(s *spec) { s.Replacement.Members = ids } }
func soak(d time.Duration) func(*spec) {
	return func(s *spec) { s.Rollout.Soak = &metav1.Duration{Duration: d} }
}

func memberTimeout(d time.Duration) func(*spec) {
	return func(s *spec) { s.Rollout.MemberTimeout = &metav1.Duration{Duration: d} }
}

func automaticAfter(d time.Duration) func(*spec) {
	return func(s *spec) {
		s.Replacement.Policy, s.Replacement.UnhealthyFor = v1.ReplaceAutomatic, &metav1.Duration{Duration: d}
	}
}

// shortDiskWait makes missing data count as lost after a second.
func shortDiskWait(s *spec) { s.Replacement.UnhealthyFor = &metav1.Duration{Duration: time.Second} }

func flag(name string, value any) func(*spec) {
	return func(s *spec) {
		raw, _ := json.Marshal(value)
		s.Flags = map[string]apiextensionsv1.JSON{name: {Raw: raw}}
	}
}

// commitEachWrite follows a call of flag. etcd checks the quota against its last commit, so between two timed commits a
// fast writer could double the file.
func commitEachWrite(s *spec) {
	s.Flags["backend-batch-limit"] = apiextensionsv1.JSON{Raw: []byte("1")}
}

func neverDefragment(s *spec) { s.Defragmentation.Policy = v1.DefragmentNever }

// begin applies a plan, and starts its writer.
func (e *env) begin(name string, s spec) *testCluster {
	e.t.Helper()
	c := &testCluster{env: e, key: types.NamespacedName{Namespace: namespace, Name: name}, spec: s}
	c.watch()
	c.create()

	c.writer = rehearsal.NewWriter(e.TLS, func() []string { return e.Runtime.Endpoints(c.key) })
	c.startWriting()
	return c
}

// startWriting writes until stopWriting is called or the test ends. Every acknowledged write is then read back.
func (c *testCluster) startWriting() {
	finish := c.writer.Start(writeInterval)
	c.stopWriting = sync.OnceFunc(func() {
		if writes := finish(context.Background()); writes.Lost > 0 || !writes.ReadBack {
			c.t.Errorf("not every acknowledged write was read back: %+v", writes)
		}
	})
	c.t.Cleanup(c.stopWriting)
}

// running applies a plan, and waits until the plan is Ready.
func (e *env) running(s spec) *testCluster {
	e.t.Helper()
	c := e.begin("main", s)
	c.awaitReady()
	c.steps()
	return c
}

func (c *testCluster) create() {
	c.t.Helper()
	plan := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: c.key.Namespace, Name: c.key.Name}, Spec: *c.spec.DeepCopy()}
	must.Check(c.t, c.Client.Create(c.deadline(), plan))
	c.generation, c.uid = plan.Generation, plan.UID
}

func (c *testCluster) edit(changes ...func(*spec)) {
	c.t.Helper()
	for _, change := range changes {
		change(&c.spec)
	}
	c.update(func(plan *v1.EtcdLifecyclePlan) { plan.Spec = *c.spec.DeepCopy() })
}

func (c *testCluster) update(change func(*v1.EtcdLifecyclePlan)) {
	c.t.Helper()
	backOff := retry.DefaultRetry
	backOff.Steps = 100
	must.Check(c.t, retry.RetryOnConflict(backOff, func() error {
		plan := c.get()
		change(plan)
		err := c.Client.Update(c.deadline(), plan)
		c.generation = plan.Generation
		return err
	}))
	c.note("-- updated %s to generation %d", c.key.Name, c.generation)
}

// reconcileNow returns once the controller has decided on an observation begun after the call.
func (c *testCluster) reconcileNow() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	request := time.Now().Format(time.RFC3339Nano)
	c.update(func(plan *v1.EtcdLifecyclePlan) {
		metav1.SetMetaDataAnnotation(&plan.ObjectMeta, meta.ReconcileRequestAnnotation, request)
	})
	return c.await("the requested reconcile", func(plan *v1.EtcdLifecyclePlan) bool { return plan.Status.LastHandledReconcileAt == request })
}

func (c *testCluster) get() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	plan := &v1.EtcdLifecyclePlan{}
	must.Check(c.t, c.Client.Get(c.deadline(), c.key, plan))
	return plan
}

func (c *testCluster) journal() *v1.EtcdJournal {
	c.t.Helper()
	journal := &v1.EtcdJournal{}
	must.Check(c.t, c.Client.Get(c.deadline(), c.key, journal))
	return journal
}

func (c *testCluster) watch() {
	changes := must.Have(c.Client.Watch(c.t.Context(), &v1.EtcdLifecyclePlanList{}, client.InNamespace(c.key.Namespace)))(c.t)
	done := make(chan struct{})
	c.t.Cleanup(func() { changes.Stop(); <-done })
	go func() {
		defer close(done)
		for change := range changes.ResultChan() {
			plan, isPlan := change.Object.(*v1.EtcdLifecyclePlan)
			if !isPlan || plan.Name != c.key.Name {
				continue
			}
			if isCurrent(plan) && !statusMatchesSpec(plan) {
				c.t.Errorf("kstatus reads Current for a plan that is not met: %+v", plan)
			}
			c.historyMu.Lock()
			c.history = append(c.history, plan)
			c.historyMu.Unlock()
		}
	}()
}

func kstatusOf(plan *v1.EtcdLifecyclePlan) kstatus.Status {
	object, err := patch.ToUnstructured(plan)
	if err != nil {
		return kstatus.UnknownStatus
	}
	result, err := kstatus.Compute(object)
	if err != nil {
		return kstatus.UnknownStatus
	}
	return result.Status
}

func isCurrent(plan *v1.EtcdLifecyclePlan) bool { return kstatusOf(plan) == kstatus.CurrentStatus }

// statusMatchesSpec lets a defragmentation, which is no change to the cluster, have a step and one member away.
func statusMatchesSpec(plan *v1.EtcdLifecyclePlan) bool {
	unfit := slices.DeleteFunc(slices.Clone(plan.Status.Members), func(m v1.MemberStatus) bool {
		return m.Healthy && m.Version == plan.Spec.Upgrade.Version
	})
	next, whole := plan.Status.NextStep, len(plan.Status.Members) == int(plan.Spec.Scaling.Members)
	if plan.Status.Phase == v1.PhaseDefragmenting && len(plan.Status.Members) >= 3 {
		return whole && len(unfit) <= 1 && (next == nil || next.Action == v1.ActionDefragment || next.Action == v1.ActionMoveLeader)
	}
	return whole && len(unfit) == 0 && next == nil
}

// await returns the first revision of the plan that has the latest spec and fits. The search starts where the last wait
// ended.
func (c *testCluster) await(what string, fits func(*v1.EtcdLifecyclePlan) bool) *v1.EtcdLifecyclePlan {
	c.t.Helper()
	var found *v1.EtcdLifecyclePlan
	defer func() {
		if found == nil {
			c.t.Logf("status: %+v", c.get().Status)
		}
	}()
	c.eventually(what, func() bool {
		c.historyMu.Lock()
		defer c.historyMu.Unlock()
		for ; c.cursor < len(c.history); c.cursor++ {
			if plan := c.history[c.cursor]; plan.UID == c.uid && plan.Generation == c.generation && fits(plan) {
				found = plan
				return true
			}
		}
		return false
	})
	return found
}

// awaitReady returns the very first revision that kstatus calls Current, and checks that etcd really matches the spec.
func (c *testCluster) awaitReady() *v1.EtcdLifecyclePlan {
	c.t.Helper()
	plan := c.await("Ready", isCurrent)
	c.expectMatchesSpec()
	negative := &contract.Conditions{NegativePolarity: []string{meta.StalledCondition, meta.ReconcilingCondition}}
	checker := contract.NewChecker(c.Client, negative)
	checker.DisableFetch = true
	if failures, warnings := checker.Check(c.deadline(), plan); failures != nil || warnings != nil {
		c.t.Errorf("Flux's condition contract is broken: %v, %v", failures, warnings)
	}
	return plan
}

// awaitReason returns the Ready condition's message, once it has that reason and mentions every part.
func (c *testCluster) awaitReason(reason string, parts ...string) string {
	c.t.Helper()
	plan := c.await(fmt.Sprint(reason, parts), func(plan *v1.EtcdLifecyclePlan) bool {
		message := conditions.GetMessage(plan, meta.ReadyCondition)
		return plan.Status.ObservedGeneration == plan.Generation && conditions.GetReason(plan, meta.ReadyCondition) == reason &&
			!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
	return conditions.GetMessage(plan, meta.ReadyCondition)
}

func (c *testCluster) awaitStalled(reason string, parts ...string) {
	c.t.Helper()
	c.awaitReason(reason, parts...)
	expect(c.t, "kstatus", kstatusOf(c.await("the same revision", func(*v1.EtcdLifecyclePlan) bool { return true })), kstatus.FailedStatus)
}

// awaitRepair waits for a replacement to begin, and then for the plan to be Ready again.
func (c *testCluster) awaitRepair() {
	c.t.Helper()
	c.await("a repair", func(plan *v1.EtcdLifecyclePlan) bool { return plan.Status.Phase == v1.PhaseReplacing })
	c.awaitReady()
}

type steps []v1.Step

// steps returns the steps that the controller has taken since the last call.
func (c *testCluster) steps() steps {
	events := c.recorded()
	unseen := rehearsal.StepsTaken(slices.DeleteFunc(slices.Clone(events[c.seenEvents:]), func(event rehearsal.Event) bool { return event.Plan != c.key }))
	// A controller records a step's Event once it has acted, and by then another controller may have taken the next step.
	slices.SortStableFunc(unseen, func(a, b rehearsal.Event) int { return cmp.Compare(a.Sequence, b.Sequence) })
	var taken steps
	for _, event := range unseen {
		taken = append(taken, *event.Step)
	}
	c.seenEvents = len(events)
	return taken
}

// String leaves out MoveLeader, which depends on who happens to lead.
func (ss steps) String() string {
	var actions []string
	for _, step := range ss {
		if step.Action != v1.ActionMoveLeader {
			actions = append(actions, string(step.Action))
		}
	}
	return strings.Join(actions, " ")
}

func (ss steps) only(action v1.Action) steps {
	return slices.DeleteFunc(slices.Clone(ss), func(step v1.Step) bool { return step.Action != action })
}

// expectSteps ends the test if the steps differ. Callers index the result, and a panic would end every other test too.
func (c *testCluster) expectSteps(want string) steps {
	c.t.Helper()
	taken := c.steps()
	if taken.String() != want {
		c.t.Fatalf("steps: got %v, want %v", taken, want)
	}
	return taken
}

//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/must"
)

const guardBudget = "etcdplan-guard"

func guardOn(n *node) string { return "etcdplan-guard-" + n.name }

func (c *testCluster) guards() []corev1.Pod {
	c.t.Helper()
	labels := client.MatchingLabels{"app.kubernetes.io/name": "etcdplan", "app.kubernetes.io/component": "guard"}
	return list(c, &corev1.PodList{}, client.InNamespace(namespace), labels).Items
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

// awaitGuards waits for a ready guard on exactly these nodes, and for a PodDisruptionBudget that allows one eviction.
// With no nodes, it waits until the PodDisruptionBudget is gone too.
func (c *testCluster) awaitGuards(nodes ...*node) {
	c.t.Helper()
	want := map[string]string{}
	for _, n := range nodes {
		want[guardOn(n)] = n.name + " ready=true"
	}
	// Kubernetes takes over a minute to collect the pods of a deleted Node.
	c.within(2*promptly, func() error {
		got := map[string]string{}
		for _, guard := range c.guards() {
			got[guard.Name] = fmt.Sprintf("%s ready=%t", guard.Spec.NodeName, isReady(&guard))
		}
		if err := same("guards", got, want); err != nil {
			return err
		}
		budget := &policyv1.PodDisruptionBudget{}
		if len(nodes) == 0 {
			return c.isGone(namespace, guardBudget, budget)
		}
		return errors.Join(c.tryGet(namespace, guardBudget, budget),
			same("minAvailable", budget.Spec.MinAvailable, new(intstr.FromInt(len(nodes)-1))),
			same("disruptions allowed", budget.Status.DisruptionsAllowed, 1))
	})
}

// sameGuards records the guards and their PodDisruptionBudget, and returns a check that none has been deleted since.
func (c *testCluster) sameGuards() func() error {
	c.t.Helper()
	read := func() map[string]types.UID {
		all := map[string]types.UID{guardBudget: get(c, namespace, guardBudget, &policyv1.PodDisruptionBudget{}).UID}
		for _, guard := range c.guards() {
			if guard.DeletionTimestamp == nil {
				all[guard.Name] = guard.UID
			}
		}
		return all
	}
	before := read()
	return func() error { return same("guards", read(), before) }
}

// drainGuard drains a node as an administrator would, without --force, but evicts only the guard.
func (c *testCluster) drainGuard(n *node, timeout time.Duration) error {
	c.t.Helper()
	_, err := c.tryKubectl("", "drain", n.name, "--ignore-daemonsets", "--pod-selector=app.kubernetes.io/component=guard", "--timeout="+timeout.String())
	return err
}

// guardObserver delays the driver's drain of a node whose member has been removed. The PodDisruptionBudget may allow
// the eviction of an unready guard, so only a delayed drain shows that the controller deletes the guard.
type guardObserver struct {
	c *testCluster

	mu sync.Mutex
	// unready holds the guards that were seen unready before their node's cordon.
	unready  map[*node]types.UID
	lastSeen map[*node]time.Time
	faults   []error
}

func (c *testCluster) observeGuards(d *driver) *guardObserver {
	w := &guardObserver{c: c, unready: map[*node]types.UID{}, lastSeen: map[*node]time.Time{}}
	d.beforeCordon, d.beforeEviction = w.seeUnready, w.seeDeleted
	return w
}

func (w *guardObserver) seeUnready(n *node) error {
	if listed, err := w.c.memberList(); err != nil || listed.has(n) {
		return err
	}
	guard := &corev1.Pod{}
	err := w.c.tryGet(namespace, guardOn(n), guard)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err) || guard.DeletionTimestamp != nil:
		w.faults = append(w.faults, fmt.Errorf("the guard on %s went before the cordon", n.name))
	case err != nil:
		return err
	case isReady(guard):
		return errors.New("the removed member's guard is ready")
	default:
		w.unready[n], w.lastSeen[n] = guard.UID, time.Now()
	}
	return nil
}

// seeDeleted returns nil once the unready guard has been gone for a while, and has not been recreated.
func (w *guardObserver) seeDeleted(n *node) error {
	guard := &corev1.Pod{}
	err := w.c.tryGet(namespace, guardOn(n), guard)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch uid, wasUnready := w.unready[n]; {
	case !wasUnready:
	case err == nil && guard.UID != uid:
		w.faults = append(w.faults, fmt.Errorf("the guard on %s was recreated under the cordon", n.name))
	case err == nil:
		w.lastSeen[n] = time.Now()
		return errors.New("the unready guard is still there")
	case !apierrors.IsNotFound(err):
		return err
	case time.Since(w.lastSeen[n]) < aWhile:
		return errors.New("the guard may yet be recreated")
	}
	return nil
}

func (w *guardObserver) expectDeleted(count int) {
	w.c.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	must.Check(w.c.t, errors.Join(w.faults...))
	expect(w.c.t, "unready guards that were deleted, and not evicted", len(w.unready), count)
}

//go:build e2e

package flux

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/must"
)

// revision is one state of a plan or a Kustomization.
type revision struct {
	*unstructured.Unstructured
	// order is the resource version. One etcd stores all kinds here, so it orders them all.
	order int64
}

func (r revision) condition(name string) metav1.Condition {
	if found := conditions.Get(conditions.UnstructuredGetter(r.Unstructured), name); found != nil {
		return *found
	}
	return metav1.Condition{}
}

func (r revision) ready() metav1.Condition { return r.condition(meta.ReadyCondition) }

func (r revision) observed() bool {
	generation, _, _ := unstructured.NestedInt64(r.Object, "status", "observedGeneration")
	return generation == r.GetGeneration()
}

func (r revision) attempted(commit string) bool {
	return text(r.Unstructured, "status", "lastAttemptedRevision") == commit
}

// watch records every revision of a kind, so that no wait misses a short-lived state.
func (e *env) watch(kind schema.GroupVersionKind) {
	fromCache := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	changes := must.Have(e.client.Watch(context.Background(), listOf(kind), fromCache))(e.t)
	done := make(chan struct{})
	e.t.Cleanup(func() { changes.Stop(); <-done })
	go func() {
		defer close(done)
		for change := range changes.ResultChan() {
			object, isObject := change.Object.(*unstructured.Unstructured)
			if !isObject {
				continue
			}
			r := revision{Unstructured: object}
			r.order, _ = strconv.ParseInt(object.GetResourceVersion(), 10, 64)
			e.note("%d %s %s %s: %s: %s", r.order, change.Type, kind.Kind, client.ObjectKeyFromObject(object), r.ready().Reason, r.ready().Message)
			e.mu.Lock()
			e.history = append(e.history, r)
			e.mu.Unlock()
		}
	}()
}

// now returns the order of the latest write. Every later write has a higher order.
func (e *env) now() int64 {
	e.t.Helper()
	list := listOf(kustomizationKind)
	must.Check(e.t, e.client.List(e.t.Context(), list))
	return must.Have(strconv.ParseInt(list.GetResourceVersion(), 10, 64))(e.t)
}

// await returns an object's first revision that is later than since, and fits.
func (e *env) await(what string, key types.NamespacedName, since int64, fits func(revision) bool) revision {
	e.t.Helper()
	var found revision
	e.eventually(fmt.Sprintf("%s: %s", key, what), func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		i := slices.IndexFunc(e.history, func(r revision) bool {
			return r.order > since && client.ObjectKeyFromObject(r) == key && fits(r)
		})
		if i >= 0 {
			found = e.history[i]
		}
		return i >= 0
	})
	return found
}

// kustomization is the name of a Flux Kustomization.
type kustomization string

func (k kustomization) key() types.NamespacedName {
	return types.NamespacedName{Namespace: fluxNamespace, Name: string(k)}
}

// awaitApplied returns the first revision that is Ready on a commit.
func (e *env) awaitApplied(k kustomization, commit string) revision {
	e.t.Helper()
	return e.await("Ready on "+commit, k.key(), 0, func(r revision) bool {
		return r.ready().Status == metav1.ConditionTrue && text(r.Unstructured, "status", "lastAppliedRevision") == commit
	})
}

// awaitAttempt returns the first revision that has begun to apply a commit.
func (e *env) awaitAttempt(k kustomization, commit string) revision {
	e.t.Helper()
	return e.await("an attempt at "+commit, k.key(), 0, func(r revision) bool { return r.attempted(commit) })
}

func (e *env) awaitHealthCheck(k kustomization, commit string) {
	e.t.Helper()
	e.await("a health check of "+commit, k.key(), 0, func(r revision) bool {
		healthy := r.condition(meta.HealthyCondition)
		return healthy.Status == metav1.ConditionUnknown && strings.Contains(healthy.Message, commit)
	})
}

func (e *env) awaitFailure(k kustomization, commit, reason, part string) revision {
	e.t.Helper()
	return e.await(reason+" on "+commit, k.key(), e.awaitAttempt(k, commit).order, func(r revision) bool {
		ready := r.ready()
		return r.attempted(commit) && ready.Status == metav1.ConditionFalse && ready.Reason == reason && strings.Contains(ready.Message, part)
	})
}

// awaitHeld returns the first revision after since that waits for a dependency.
func (e *env) awaitHeld(k kustomization, since int64) revision {
	e.t.Helper()
	return e.await("a wait for its dependency", k.key(), since, func(r revision) bool { return r.ready().Reason == meta.DependencyNotReadyReason })
}

// reconcile returns the outcome of a reconciliation that began after the call.
func (e *env) reconcile(k kustomization) revision {
	e.t.Helper()
	request := e.requestReconcile(kustomizationKind, string(k))
	return e.await("the requested reconciliation", k.key(), 0, func(r revision) bool {
		return text(r.Unstructured, "status", "lastHandledReconcileAt") == request
	})
}

func (e *env) expectInOrder(what string, earlier, later revision) {
	e.t.Helper()
	if earlier.order >= later.order {
		e.t.Errorf("not so: %s (revisions %d and %d)", what, earlier.order, later.order)
	}
}

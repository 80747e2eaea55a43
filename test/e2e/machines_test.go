//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/must"
)

const hookName, hookOwner, nodeLabel = "etcdplan", "etcdplan.dev/control-plane", "e2e.invalid/node"

// plusEtcdplan returns these hooks together with etcdplan's two hooks.
func (h hooks) plusEtcdplan() hooks {
	all := hooks{map[string]string{}, map[string]string{}}
	maps.Copy(all.PreDrain, h.PreDrain)
	maps.Copy(all.PreTerminate, h.PreTerminate)
	all.PreDrain[hookName], all.PreTerminate[hookName] = hookOwner, hookOwner
	return all
}

var etcdplanHooks = hooks{}.plusEtcdplan()

// startDriver installs the kind's CRD. The driver lasts as long as the running test.
func (c *testCluster) startDriver(kind machineKind) *driver {
	c.t.Helper()
	crd := kind.crd(c)
	c.kubectl("", "apply", "-f", crd)
	c.kubectl("apiVersion: v1\nkind: Namespace\nmetadata: {name: "+machineNamespace+"}\n", "apply", "-f", "-")
	c.kubectl("", "wait", "--for=condition=Established", "-f", crd)

	ctx, stop := context.WithCancel(context.Background())
	atOnce := func(*node) error { return nil }
	d := &driver{c: c, kind: kind, ctx: ctx, beforeCordon: atOnce, beforeEviction: atOnce, departures: map[*node]departure{}}
	c.t.Cleanup(func() {
		stop()
		d.machines.Wait()
	})
	return d
}

// add gives each node a Machine that starts with these hooks.
func (d *driver) add(initial hooks, nodes ...*node) {
	c := d.c
	c.t.Helper()
	for _, n := range nodes {
		providerID := "lab://" + n.name
		object := metav1.ObjectMeta{Namespace: machineNamespace, Name: machineOf(n), Labels: map[string]string{nodeLabel: n.name}}
		// Not every API server may know the kind yet.
		c.within(promptly, func() error {
			return c.tryAPI(func(ctx context.Context, api client.Client) error {
				return client.IgnoreAlreadyExists(api.Create(ctx, d.kind.build(object, providerID, initial)))
			})
		})
		link := must.Have(json.Marshal(map[string]any{
			"metadata": map[string]any{"annotations": d.kind.nodeAnnotations(machineOf(n))},
			"spec":     map[string]any{"providerID": providerID},
		}))(c.t)
		c.within(promptly, func() error { return errors.Join(d.patchNode(n, link), d.report(n, serving)) })
		d.machines.Go(func() { d.run(n) })
	}
}

func (d *driver) hasHooks(want hooks, nodes ...*node) error {
	d.c.t.Helper()
	for _, n := range nodes {
		machine := d.kind.empty()
		d.c.api(func(ctx context.Context, api client.Client) error {
			err := api.Get(ctx, client.ObjectKey{Namespace: machineNamespace, Name: machineOf(n)}, machine)
			if d.departure(n).stage == terminating {
				// The driver has seen that every hook was removed, and may have finished deleting the Machine.
				return client.IgnoreNotFound(err)
			}
			return err
		})
		if err := same("hooks on "+machineOf(n), d.kind.hooks(machine), want); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) awaitHooks(want hooks, nodes ...*node) {
	d.c.t.Helper()
	d.c.within(promptly, func() error { return d.hasHooks(want, nodes...) })
}

// delete deletes the nodes' Machines in one request, and waits until the driver has seen that.
func (d *driver) delete(nodes ...*node) {
	c := d.c
	c.t.Helper()
	selector := must.Have(labels.Parse(nodeLabel + " in (" + strings.Join(names(nodes), ",") + ")"))(c.t)
	c.api(func(ctx context.Context, api client.Client) error {
		return api.DeleteAllOf(ctx, d.kind.empty(), client.InNamespace(machineNamespace), client.MatchingLabelsSelector{Selector: selector})
	})
	for _, n := range nodes {
		c.within(promptly, func() error { return same(machineOf(n)+" is deleting", d.departure(n).stage > serving, true) })
	}
}

// holds checks that the nodes' deleting Machines have both hooks, and that no drain has begun.
func (d *driver) holds(nodes ...*node) error {
	d.c.t.Helper()
	for _, n := range nodes {
		if d.departure(n).stage != heldBeforeDrain {
			return fmt.Errorf("%s was let go", machineOf(n))
		}
	}
	return d.hasHooks(etcdplanHooks, nodes...)
}

// awaitGone waits until the Machines are gone, and checks the rules that hold for every replacement. It returns the
// nodes whose member was removed only after their drain.
func (d *driver) awaitGone(nodes ...*node) (drainedFirst []*node) {
	t := d.c.t
	t.Helper()
	d.c.within(changeTimeout, func() (err error) {
		for _, n := range nodes {
			if observed := d.departure(n); !observed.gone {
				err = errors.Join(err, fmt.Errorf("%s is still there", machineOf(n)), observed.obstacle)
			}
		}
		return err
	})
	for _, n := range nodes {
		observed := d.departure(n)
		t.Logf("%s: drained from %s to %s, and powered off at %s", n.name, observed.drainStart, observed.drainEnd, observed.atPowerOff)
		others := len(observed.drainStart.voters())
		if observed.drainStart.voters().has(n) {
			others--
		}
		if others < 3 {
			t.Errorf("the drain of %s began with only %d other voters", n.name, others)
		}
		expect(t, n.name+" has a member after its drain, as before", observed.drainEnd.has(n), observed.drainStart.has(n))
		expect(t, n.name+" has a member at power-off", observed.atPowerOff.has(n), false)
		if observed.drainEnd.has(n) {
			drainedFirst = append(drainedFirst, n)
		}
	}
	return drainedFirst
}

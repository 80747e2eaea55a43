//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	kubectldrain "k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// driver acts as a machine controller, with a goroutine for each Machine. A goroutine retries each step through any API
// server until the step succeeds, and never calls testing.T.
type driver struct {
	c    *testCluster
	kind machineKind
	// ctx ends with the test that started the driver.
	ctx      context.Context
	machines sync.WaitGroup
	// beforeCordon and beforeEviction delay a drain while they return an error. Set them before you add a Machine.
	beforeCordon, beforeEviction func(*node) error

	mu         sync.Mutex
	departures map[*node]departure
	// queue holds the nodes that wait for their drain. turn is the node whose drain may run.
	queue []*node
	turn  *node
}

// departure records how far a Machine's deletion has come, and which members etcd listed along the way.
type departure struct {
	stage stage
	gone  bool
	// obstacle is the error that blocks the next step.
	obstacle                         error
	drainStart, drainEnd, atPowerOff memberList
}

func machineOf(n *node) string { return "machine-of-" + n.name }

// run takes a Machine from its deletion to its end.
func (d *driver) run(n *node) {
	var observed departure
	enter := func(at stage) func(*node) error {
		return func(n *node) error {
			err := d.report(n, at)
			if err == nil {
				observed.stage = at
			}
			return err
		}
	}
	note := func(listed *memberList) func(*node) error {
		return func(*node) (err error) {
			*listed, err = d.c.memberList()
			return err
		}
	}
	steps := []func(*node) error{
		d.isDeleting,
		enter(heldBeforeDrain), d.unheld("pre-drain", func(h hooks) map[string]string { return h.PreDrain }),
		d.takeTurn, note(&observed.drainStart), d.beforeCordon,
		enter(draining), d.cordon, d.beforeEviction, d.drain, note(&observed.drainEnd),
		enter(heldBeforeTermination), d.unheld("pre-terminate", func(h hooks) map[string]string { return h.PreTerminate }),
		note(&observed.atPowerOff), enter(terminating), powerOff, d.c.tryDeleteNode, d.dropFinalizer, d.endTurn,
	}
	for i, step := range steps {
		stopped := wait.PollUntilContextCancel(d.ctx, sampleInterval, true, func(context.Context) (bool, error) {
			observed.obstacle = step(n)
			observed.gone = observed.obstacle == nil && i == len(steps)-1
			d.mu.Lock()
			defer d.mu.Unlock()
			d.departures[n] = observed
			return observed.obstacle == nil, nil
		})
		if stopped != nil || d.ctx.Err() != nil {
			return
		}
	}
}

func (d *driver) departure(n *node) departure {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.departures[n]
}

func (d *driver) machine(n *node) (client.Object, error) {
	machine := d.kind.empty()
	return machine, d.c.tryGet(machineNamespace, machineOf(n), machine)
}

func (d *driver) isDeleting(n *node) error {
	machine, err := d.machine(n)
	if err == nil && machine.GetDeletionTimestamp() == nil {
		return errors.New("it is not being deleted")
	}
	return err
}

func (d *driver) unheld(when string, pick func(hooks) map[string]string) func(*node) error {
	return func(n *node) error {
		machine, err := d.machine(n)
		if held := pick(d.kind.hooks(machine)); err == nil && len(held) > 0 {
			return fmt.Errorf("it has the %s hooks %v", when, held)
		}
		return err
	}
}

func (d *driver) report(n *node, at stage) error {
	machine, err := d.machine(n)
	if err != nil {
		return err
	}
	d.kind.report(machine, n.name, at)
	return d.c.tryAPI(func(ctx context.Context, api client.Client) error { return api.Status().Update(ctx, machine) })
}

// takeTurn imitates Machine API, which drains no control-plane node while another is cordoned. Machine API promises no
// order, so takeTurn chooses the hardest order: the Machine that was released last goes first.
func (d *driver) takeTurn(n *node) error {
	if !d.kind.drainsOneAtATime() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.queue, n) {
		d.queue = append(d.queue, n)
	}
	last := len(d.queue) - 1
	if d.turn != nil || d.queue[last] != n {
		return errors.New("another node is drained first")
	}
	d.turn, d.queue = n, d.queue[:last]
	return nil
}

func (d *driver) endTurn(*node) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.turn = nil
	return nil
}

func (d *driver) patchNode(n *node, patch []byte) error {
	return d.c.tryAPI(func(ctx context.Context, api client.Client) error {
		return api.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}}, client.RawPatch(types.MergePatchType, patch))
	})
}

func (d *driver) cordon(n *node) error {
	return d.patchNode(n, []byte(`{"spec": {"unschedulable": true}}`))
}

// drain makes one attempt to evict the node's pods. It succeeds only if it finds no pod left to evict.
func (d *driver) drain(n *node) error {
	server, err := d.c.tryNodes((*node).query)
	if err != nil {
		return err
	}
	api, err := kubernetes.NewForConfig(server.config)
	if err != nil {
		return err
	}
	helper := &kubectldrain.Helper{
		Ctx: d.ctx, Client: api, Out: io.Discard, ErrOut: io.Discard,
		Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		Timeout: 20 * time.Second, EvictErrorRetryDelay: time.Second,
	}
	found, errs := helper.GetPodsForDeletion(n.name)
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	var evicted []string
	for _, pod := range found.Pods() {
		evicted = append(evicted, pod.Name)
	}
	if len(evicted) == 0 {
		return nil
	}
	return errors.Join(fmt.Errorf("the drain has found %s", evicted), helper.DeleteOrEvictPods(found.Pods()))
}

func powerOff(n *node) error {
	n.off.Store(true)
	_, err := execute("", labCommand("kill", n.name)...)
	return err
}

func (d *driver) dropFinalizer(n *node) error {
	machine, err := d.machine(n)
	if err == nil {
		machine.SetFinalizers(nil)
		err = d.c.tryAPI(func(ctx context.Context, api client.Client) error { return api.Update(ctx, machine) })
	}
	return client.IgnoreNotFound(err)
}

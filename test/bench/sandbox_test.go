package bench

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

// sandbox is a rehearsal's sandbox whose controller can be stopped and started.
type sandbox struct {
	*rehearsal.Sandbox
	b              *testing.B
	stopController func()
	// close frees the machine before the benchmark has ended.
	close func()
}

func newSandbox(b *testing.B) *sandbox {
	options := sandboxOptions(b)
	s := &sandbox{Sandbox: must.Have(rehearsal.OpenSandbox(b.Context(), options))(b), b: b}
	s.startController()
	s.close = sync.OnceFunc(func() {
		s.stopController()
		s.Close()
		must.Check(b, options.Dir.Close())
	})
	b.Cleanup(s.close)
	return s
}

func (s *sandbox) startController() {
	s.stopController = must.Have(s.StartController(rehearsal.Recorder(func(rehearsal.Event) {}), etcd.Connect))(s.b)
}

// awaitReady returns once count plans are Ready.
func (s *sandbox) awaitReady(count int) {
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		var plans v1.EtcdLifecyclePlanList
		must.Check(s.b, s.Client.List(s.b.Context(), &plans))
		unmet := slices.DeleteFunc(slices.Clone(plans.Items), func(plan v1.EtcdLifecyclePlan) bool {
			return plan.Status.ObservedGeneration == plan.Generation && conditions.IsReady(&plan)
		})
		if len(plans.Items)-len(unmet) >= count {
			return
		}
		if time.Now().After(deadline) {
			s.b.Fatalf("%d plans are not met, such as %s: %+v", len(unmet), unmet[0].Name, unmet[0].Status)
		}
	}
}

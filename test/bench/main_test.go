// Package bench measures etcdplan beside a baseline in the same run. See docs/internals/performance.md.
package bench

import (
	"io"
	"testing"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/must"
)

const from, to = "3.6.17", "3.7.4"

func TestMain(m *testing.M) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(logr.Discard())
	m.Run()
}

func newPlan(name, version string) *v1.EtcdLifecyclePlan {
	return &v1.EtcdLifecyclePlan{
		ObjectMeta: metav1.ObjectMeta{Namespace: "bench", Name: name},
		Spec:       v1.EtcdLifecyclePlanSpec{Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: version}},
	}
}

// sandboxOptions returns options with a new directory, which the caller must close.
func sandboxOptions(b *testing.B) rehearsal.SandboxOptions {
	return rehearsal.SandboxOptions{
		Dir: must.Have(rehearsal.OpenDir(""))(b), Binaries: must.Have(etcdbin.Open())(b), Log: logr.Discard(),
		Fault: func(err error) { b.Errorf("the machine failed: %v", err) },
	}
}

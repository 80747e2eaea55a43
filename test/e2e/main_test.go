//go:build e2e

package e2e

import (
	"io"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
)

func TestMain(m *testing.M) {
	// gRPC would log each attempt to reach a member that a test has stopped.
	apiserver.RedirectKlog(io.Discard)
	log.SetLogger(logr.Discard())
	m.Run()
}

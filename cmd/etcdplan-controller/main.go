// Command etcdplan-controller is what runs in a cluster: the manager, and each node's agent.
package main

import (
	"fmt"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/daemon"
)

func main() {
	if err := daemon.Command().ExecuteContext(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "etcdplan-controller:", err)
		os.Exit(daemon.ExitCode(err))
	}
}

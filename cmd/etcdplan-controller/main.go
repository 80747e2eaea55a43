// Command etcdplan-controller is the program that runs in a cluster, as the controller and as each node's agent.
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

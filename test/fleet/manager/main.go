// Command manager is etcdplan-controller for a fleet on loopback. It resolves every name to FLEET_ADDRESS, and serves
// its profiles at FLEET_PROFILES.
package main

import (
	"log"
	"net/http"
	_ "net/http/pprof"
	"net/netip"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/daemon"
	"github.com/etcdplan/etcdplan/test/fleet/names"
)

func main() {
	names.ResolveAllTo(netip.MustParseAddr(os.Getenv("FLEET_ADDRESS")))
	go func() { log.Fatal(http.ListenAndServe(os.Getenv("FLEET_PROFILES"), nil)) }()
	if err := daemon.Command().ExecuteContext(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Package rehearsal tests plans on this machine. It runs an embedded API server, the real controller and real etcd on
// loopback, while a client writes at a steady rate.
//
// No decision is simulated, so a rehearsal takes the steps that the controller would take. No process outlives a
// rehearsal.
package rehearsal

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"filippo.io/age"
	"github.com/fluxcd/pkg/runtime/events"
	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/controllers"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

// restInterval is how often the controller observes a cluster that matches its plan. It is short, so that a user who
// breaks a member sees the reaction quickly.
const restInterval = time.Second

// SandboxOptions configures a Sandbox.
type SandboxOptions struct {
	Dir *Dir
	// Address is a loopback IP. The default is the machine's own.
	Address string
	// Hosts is the number of simulated nodes for each cluster. Zero means one more than the plan's members.
	Hosts int
	// Seed is the path of a snapshot from which clusters bootstrap. It may be empty.
	Seed string
	// Identities decrypt the backups for a recovery.
	Identities []age.Identity
	// KeepWindows makes plans wait for their maintenance windows, which are otherwise always open.
	KeepWindows bool
	Binaries    *etcdbin.Store
	Log         logr.Logger
	// BeforeStep, if set, is called by a controller that has claimed a step, before it acts.
	BeforeStep func(v1.Step)
	// Fault is called when this machine fails, as opposed to a plan.
	Fault func(error)
	// Abort is called for a fault after which no orderly shutdown is possible. It must end the process.
	Abort func(error)
}

// Sandbox is an API server and simulated hosts. Controllers can be started and stopped in it.
type Sandbox struct {
	API     *apiserver.Server
	Client  client.WithWatch
	Runtime *process.Runtime
	// TLS is the configuration for a client of the sandbox's etcd clusters.
	TLS *tls.Config

	log         logr.Logger
	collector   *metrics.Collector
	beforeStep  func(v1.Step)
	stopRunners func()
}

// OpenSandbox starts the API server and the runners, and writes what clients need into the directory.
func OpenSandbox(ctx context.Context, options SandboxOptions) (_ *Sandbox, err error) {
	if options.Address == "" {
		options.Address = process.Loopback()
	}
	s := &Sandbox{log: options.Log, collector: metrics.NewCollector(), beforeStep: options.BeforeStep, stopRunners: func() {}}
	authority, err := s.issueCredentials(options.Dir)
	if err != nil {
		return nil, err
	}

	listMembers := func(members []process.Member) {
		if err := options.Dir.write(membersFile, encodeMembers(members)); err != nil {
			options.Fault(err)
		}
	}
	var writing sync.Mutex
	s.Runtime = process.New(process.Options{
		Dir: options.Dir.Run, BackupDir: options.Dir.Backups, Address: options.Address, Hosts: options.Hosts, Seed: options.Seed, KeepWindows: options.KeepWindows,
		Identities: options.Identities, Binaries: options.Binaries, Authority: authority, ClientTLS: s.TLS, Changed: listMembers, Fault: options.Fault,
		Credentials: func(trust []byte, client pki.KeyPair) {
			writing.Lock()
			defer writing.Unlock()
			if err := options.Dir.writeCredentials(trust, client); err != nil {
				options.Fault(err)
			}
		},
	})
	s.TLS = s.Runtime.ClientTLS()
	listMembers(s.Runtime.Members())

	registry := prometheus.NewRegistry()
	registry.MustRegister(s.collector)
	s.API, err = apiserver.Start(ctx, apiserver.Options{
		Dir: options.Dir.Run, Address: options.Address, Log: io.Discard, Abort: options.Abort,
		Pages: map[string]http.Handler{metrics.RehearsalPath: promhttp.HandlerFor(registry, promhttp.HandlerOpts{})},
	})
	if err != nil {
		return nil, fmt.Errorf("starting the API server: %w", err)
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()

	scheme := runtime.NewScheme()
	if err := errors.Join(v1.AddToScheme(scheme), options.Dir.write(kubeconfigFile, s.API.Kubeconfig())); err != nil {
		return nil, err
	}
	if s.Client, err = client.NewWithWatch(s.API.Config(), client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	stop, err := s.startManager("members", s.Runtime.SetupWithManager)
	if err != nil {
		return nil, err
	}
	s.stopRunners = stop
	return s, nil
}

func (s *Sandbox) issueCredentials(dir *Dir) (*pki.Authority, error) {
	authority, err := pki.NewAuthority(authorityName)
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue("etcdplan", nil)
	if err != nil {
		return nil, err
	}
	if err := dir.writeCredentials(authority.CertPEM(), pair); err != nil {
		return nil, err
	}
	s.TLS, err = authority.ClientTLS(pair)
	return authority, err
}

// StartController runs the plan reconciler in a manager of its own, until stop is called.
func (s *Sandbox) StartController(recorder events.Recorder, connect etcd.Connector) (stop func(), err error) {
	return s.startManager("controller", func(mgr ctrl.Manager) error {
		return controllers.SetupPlanReconciler(mgr, controllers.PlanOptions{
			Platform: s.Runtime, Recorder: recorder, Metrics: s.collector, Connect: connect, RestInterval: restInterval,
			BeforeStep: func(journal *v1.EtcdJournal) {
				if s.beforeStep != nil {
					s.beforeStep(journal.Spec.Step.Step)
				}
			},
		})
	})
}

func (s *Sandbox) startManager(name string, setUp func(ctrl.Manager) error) (stop func(), err error) {
	log := s.log.WithName(name)
	mgr, err := ctrl.NewManager(s.API.Config(), ctrl.Options{
		Scheme: s.Client.Scheme(), Logger: log, Metrics: metricsserver.Options{BindAddress: "0"},
		// One process may run several controllers with the same name.
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, err
	}
	if err := setUp(mgr); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := mgr.Start(ctx); err != nil {
			log.Error(err, "the reconcilers have stopped")
		}
	}()
	return func() { cancel(); <-stopped }, nil
}

// Close ends every process. Stop the controllers first.
func (s *Sandbox) Close() {
	s.stopRunners()
	s.Runtime.Close()
	s.API.Stop()
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

// examiner gathers the facts that package doctor judges. It only reads.
type examiner struct {
	*cluster
	cmd *cobra.Command
	// host has this machine's directories, in case it is a control-plane node.
	host             agent.Options
	managerNamespace string
	etcdVersion      string
	local, forPods   bool

	mu    sync.Mutex
	facts doctor.Facts
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [PLAN]",
		Short: "Find what is wrong, and say how to fix it",
		Long: `Check a cluster, and print each finding with its fix. The command changes nothing.

Before the install, it checks that the control plane's etcd can be adopted: its
versions, paths, manifests, taints and certificates. Afterwards it also checks
every plan, with its backups, disks and clocks, and the controller and the agents.

As root on a control-plane node, it needs no API server. It says what is wrong with
etcd, and which command to run next.

Exit codes:
  0  No check found a problem. There may be warnings, and skipped checks.
  1  A check found a problem.
  2  The command line is wrong, or the cluster cannot be read.`,
		Example: `  # Check the cluster, before or after the install.
  etcdplan doctor

  # Before the install, check a cluster that is only to run etcd in pods.
  etcdplan doctor --pods

  # On a control-plane node, check only that node.
  etcdplan doctor --local`,
	}
	e, flags := &examiner{cluster: addPlanFlags(cmd), cmd: cmd}, cmd.Flags()
	e.takePlanArgument(cmd)
	flags.Lookup("plan").Usage = "the `NAME` of the plan to check (default: every plan)"
	output := addOutputFlag(cmd)
	flags.BoolVar(&e.local, "local", false, "check only this control-plane node, and ask no API server")
	flags.BoolVar(&e.forPods, "pods", false, "check that the cluster can run etcd in pods, and not that its control plane can be adopted")
	flags.StringVar(&e.managerNamespace, "manager-namespace", controllerNamespace, "the `NAMESPACE` that the controller is installed in")
	flags.StringVar(&e.etcdVersion, "etcd-version", "", "the `VERSION` of etcd that runs, if an image's tag does not name it")
	flags.Uint16Var(&e.host.PeerPort, "peer-port", peer.DefaultPort, "on a node, the `PORT` on which the agents call each other")
	offerNoFiles(cmd, "manager-namespace", "etcd-version", "peer-port")
	for _, dir := range e.host.Dirs() {
		if usage := "on a node, the directory `DIR` that holds " + dir.Holds; dir.Path == &e.host.DataDir || dir.Path == &e.host.PKIDir {
			flags.StringVar(dir.Path, dir.Flag, "", usage+" (default: from etcd's manifest)")
		} else {
			flags.StringVar(dir.Path, dir.Flag, dir.Default, usage)
		}
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := e.checkFlags(); err != nil {
			return usageError(cmd, err)
		}
		// gRPC and a forwarded port would log each member that is down.
		apiserver.RedirectKlog(io.Discard)
		if err := e.gather(cmd.Context()); err != nil {
			return err
		}
		report := doctor.Judge(e.facts)
		if output.isJSON() {
			if err := printJSON(cmd.OutOrStdout(), report); err != nil {
				return err
			}
		} else {
			for _, line := range report.Lines() {
				say(cmd.OutOrStdout(), "%s", line)
			}
		}
		switch {
		case e.facts.API == nil && len(e.facts.Nodes) == 0:
			return errors.New("nothing else could be checked")
		case report.Problems > 0:
			return errPlan
		default:
			return nil
		}
	}
	return cmd
}

func (e *examiner) checkFlags() error {
	switch {
	case e.local && (e.plan != "" || slices.ContainsFunc([]string{"pods", "kubeconfig", "context", "cluster", "server", "namespace"}, e.given)):
		return errors.New("--local asks no API server, so it takes no plan, no cluster and no --pods")
	case e.etcdVersion != "" && !version.Of(e.etcdVersion).Known():
		return errors.New("--etcd-version must be a version such as 3.7.4")
	default:
		return nil
	}
}

// gather inspects this machine if it is a control-plane node, and asks the API server meanwhile.
func (e *examiner) gather(ctx context.Context) error {
	e.facts.Now = time.Now()
	isNode := e.host.IsControlPlane()
	if e.local && !isNode {
		return fmt.Errorf("%s has no manifest of etcd or of the API server; run the command on a control-plane node, or give --manifests-dir", e.host.ManifestsDir)
	}
	inspectHere := sync.OnceValues(func() (*inspection.Node, error) {
		if !isNode {
			return nil, nil
		}
		found, err := agent.Inspect(ctx, e.host)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("%w; run the command as root", err)
		} else if err != nil {
			return nil, err
		}
		return &found, nil
	})
	if isNode {
		say(e.cmd.ErrOrStderr(), "Checking this node...")
		go func() { _, _ = inspectHere() }() // both results are read below
	}

	var apiErr error
	if !e.local {
		apiErr = e.askCluster(ctx, inspectHere)
	}
	here, hereErr := inspectHere()
	found, isOutage := errors.AsType[outage](apiErr)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case e.facts.API != nil && apiErr == nil:
		return nil
	case hereErr != nil:
		return hereErr
	case isOutage:
		e.facts = doctor.Facts{Now: e.facts.Now, Outage: found.symptom()}
	case here == nil || (apiErr != nil && (e.plan != "" || e.given("namespace"))):
		return apiErr
	case clientcmd.IsEmptyConfig(errors.Unwrap(apiErr)):
		e.skip(doctor.APIServer, "", "there is no kubeconfig, so only this node was checked", "to check the cluster too, add --kubeconfig /etc/kubernetes/admin.conf")
	case apiErr != nil:
		e.facts = doctor.Facts{Now: e.facts.Now}
		e.skip(doctor.APIServer, "", "only this node was checked: "+apiErr.Error(), "to check the cluster too, give a kubeconfig of its administrator")
	}
	if here != nil {
		e.facts.Nodes = []inspection.Node{*here}
	}
	return nil
}

// askCluster gathers the facts that the API server has, and those that it can fetch from the nodes.
func (e *examiner) askCluster(ctx context.Context, inspectHere func() (*inspection.Node, error)) error {
	plans, err := e.plans(e.cmd)
	if err != nil {
		return err
	}
	if rehearsal.IsKubeconfig(e.kubeconfigFile()) {
		return errors.New("a rehearsal has no nodes and no pods to check; use 'etcdplan status'")
	}
	monitor, err := e.monitor(e.managerNamespace)
	if err != nil {
		return err
	}
	config, err := e.config()
	if err != nil {
		return err
	}
	say(e.cmd.ErrOrStderr(), "Checking the cluster at %s...", redact.Value(config.Host))
	var controlPlane *controlPlane
	err = e.failFast(ctx, func(ctx context.Context) (err error) {
		controlPlane, err = e.readAPI(ctx, plans, monitor)
		return err
	})
	if err != nil {
		return err
	}
	here, err := inspectHere()
	if err != nil && controlPlane != nil {
		e.skip(doctor.Nodes, "", "this node's files were not read: "+err.Error(), "run `etcdplan doctor` as root")
	}
	(&visitor{examiner: e, api: monitor.api, config: config}).visit(ctx, controlPlane, here)
	e.noteIfLeftOut(here, controlPlane)
	return nil
}

// noteIfLeftOut records this machine if it is a control-plane node that the checks of the cluster do not cover. here and
// found may be nil.
func (e *examiner) noteIfLeftOut(here *inspection.Node, found *controlPlane) {
	switch api := e.facts.API; {
	case here == nil:
	case found == nil:
		e.facts.Here = here
		e.facts.Foreign = api.Install != nil && !slices.ContainsFunc(api.Nodes, func(node corev1.Node) bool { return node.Name == here.Name })
	case !slices.ContainsFunc(found.nodes, func(node corev1.Node) bool { return isHere(here, node.Name, found.pods) }):
		e.facts.Here, e.facts.Foreign = here, true
	}
}

// skip records a fact that could not be read.
func (e *examiner) skip(check doctor.Check, subject, message, fix string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.facts.Gaps = append(e.facts.Gaps, doctor.Gap{Check: check, Subject: subject, Message: message, Fix: fix})
}

package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

func newAgentCommand() *cobra.Command {
	var options agent.Options
	var listen string
	var metricsPort uint16
	var standby bool
	cmd := &cobra.Command{Use: "agent", Short: "Run the agent, which manages etcd on one node", Args: cobra.NoArgs}

	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node", os.Getenv("NODE_NAME"), "the node's name")
	flags.StringVar(&options.Address, "address", os.Getenv("NODE_IP"), "the node's IP address")
	flags.StringVar(&options.Namespace, "namespace", defaultNamespace, "the controller's namespace")
	flags.StringVar(&options.Pod, "pod", os.Getenv("POD_NAME"), "the agent's own pod")
	flags.StringVar(&listen, "listen", "127.0.0.1:9479", "the address of the probes and metrics")
	flags.Uint16Var(&metricsPort, "metrics-port", metrics.AgentPort, "the port of the member's metrics on the node's address, or 0 for none")
	flags.Uint16Var(&options.PeerPort, "peer-port", peer.DefaultPort, "the port on the node's address at which the agents call each other, the same on every node")
	flags.BoolVar(&standby, "standby", false, "run as the agent's static pod, which takes no instruction, and stands in while no agent runs")
	for _, dir := range options.Dirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, dir.Holds+", mounted at the same path as on the node")
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Node == "" || options.Address == "" || (options.Pod == "" && !standby) {
			return errors.New("--node, --address and --pod are needed, or NODE_NAME, NODE_IP and POD_NAME")
		}
		if options.PeerPort == 0 {
			return errors.New("--peer-port must not be 0, since a recovery stops the old cluster's nodes through that port")
		}
		for _, dir := range options.Dirs() {
			*dir.Path = filepath.Clean(*dir.Path)
			if _, err := os.Stat(*dir.Path); err != nil {
				return fmt.Errorf("--%s: %w; mount it from the node, at the same path", dir.Flag, err)
			}
		}
		ctx := cmd.Context()
		if options.Log = ctrl.Log.WithValues("node", options.Node); standby {
			return agent.RunStandby(ctx, options)
		}

		config, err := ctrl.GetConfig()
		if err != nil {
			return err
		}
		link, err := agent.NewLink(config, options)
		if err != nil {
			return err
		}
		member := metrics.NewMemberCollector(options.Node)
		ctrlmetrics.Registry.MustRegister(member)
		go agent.Monitor(ctx, options, member.Record)
		if metricsPort != 0 {
			go export(ctx, net.JoinHostPort(options.Address, strconv.Itoa(int(metricsPort))), member)
		}
		if err := serve(ctx, listen, link.Ready); err != nil {
			return err
		}
		go link.Run(ctx)
		return agent.Run(ctx, options, link)
	}
	return cmd
}

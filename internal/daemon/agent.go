package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

func newAgentCommand() *cobra.Command {
	var options agent.Options
	var listen string
	var standby bool
	cmd := &cobra.Command{Use: "agent", Short: "Look after the etcd of one node", Args: cobra.NoArgs}

	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node", os.Getenv("NODE_NAME"), "the node's name")
	flags.StringVar(&options.Address, "address", os.Getenv("NODE_IP"), "the node's IP address")
	flags.StringVar(&options.Namespace, "namespace", defaultNamespace, "the controller's namespace")
	flags.StringVar(&options.Pod, "pod", os.Getenv("POD_NAME"), "the agent's own pod")
	flags.StringVar(&listen, "listen", "127.0.0.1:9479", "the address of the probes and metrics")
	flags.BoolVar(&standby, "standby", false, "only finish or undo a step, while no agent runs")
	dirs := []struct {
		value                 *string
		flag, fallback, usage string
	}{
		{&options.ManifestsDir, "manifests-dir", "/etc/kubernetes/manifests", "the kubelet's static pods"},
		{&options.PKIDir, "pki-dir", "/etc/kubernetes/pki/etcd", "etcd's certificates"},
		{&options.DataDir, "data-dir", "/var/lib/etcd", "etcd's data"},
		{&options.StateDir, "state-dir", "/var/lib/etcdplan", "the agent's journal, backups and snapshots"},
		{&options.PodLogsDir, "pod-logs-dir", "/var/log/pods", "the kubelet's logs of pods"},
	}
	for _, dir := range dirs {
		flags.StringVar(dir.value, dir.flag, dir.fallback, dir.usage+", mounted at the same path as on the host")
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Node == "" || options.Address == "" || options.Pod == "" && !standby {
			return errors.New("--node, --address and --pod are needed, or NODE_NAME, NODE_IP and POD_NAME")
		}
		for _, dir := range dirs {
			*dir.value = filepath.Clean(*dir.value)
			if _, err := os.Stat(*dir.value); err != nil {
				return fmt.Errorf("--%s: %w; mount it from the host, at the same path", dir.flag, err)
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
		if err := serve(ctx, listen, link.Ready); err != nil {
			return err
		}
		go link.Run(ctx)
		return agent.Run(ctx, options, link)
	}
	return cmd
}

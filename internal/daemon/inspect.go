package daemon

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

// newInspectCommand is what `etcdplan doctor` runs in an agent's pod.
func newInspectCommand() *cobra.Command {
	var host agent.Options
	cmd := &cobra.Command{Use: "inspect", Short: "Print the facts about this node that etcdplan doctor judges, as JSON", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.StringVar(&host.Node, "node", os.Getenv("NODE_NAME"), "the node's name")
	flags.StringVar(&host.Address, "address", os.Getenv("NODE_IP"), "the node's IP address")
	flags.StringVar(&host.Pod, "pod", os.Getenv("POD_NAME"), "the agent's own pod")
	flags.Uint16Var(&host.PeerPort, "peer-port", peer.DefaultPort, "the port at which the agents call each other")
	for _, dir := range host.Dirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, dir.Holds)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found, err := agent.Inspect(cmd.Context(), host)
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(found)
	}
	return cmd
}

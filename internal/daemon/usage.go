package daemon

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

// newUsageCommand is what `etcdplan usage` runs in an agent's pod, so that no value and no credential leaves the node.
func newUsageCommand() *cobra.Command {
	host := agent.Options{Address: "127.0.0.1"}
	var request etcd.UsageRequest
	cmd := &cobra.Command{Use: "usage", Short: "Print what fills the database of this node's member, as JSON", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.StringVar(&request.ClientURL, "client-url", "", "the member's client URL (default: from its manifest)")
	flags.IntVar(&request.Depth, "depth", 1, "the number of parts in a prefix")
	for _, dir := range host.UsageDirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, dir.Holds)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := agent.Usage(cmd.Context(), host, request)
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	}
	return cmd
}

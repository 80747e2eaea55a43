package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

func newRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew-certificates",
		Short: "Renew a control-plane node's expired certificates for etcd",
		Long: `Renew etcd's server.crt, peer.crt and healthcheck-client.crt, and the API server's
client certificate for etcd, if they have expired or are due. Each keeps its key and
its names, and nothing restarts.

Run the command as root on each control-plane node. It needs no plan, no agent and no
API server. It keeps a copy of each file that it replaces. If the command is
interrupted, run it again.

If etcd's CA has expired, the command first signs the CA again with the same key. It
then restarts this node's etcd and API server, which read the CA only when they start.

The command changes nothing if the node's clock seems to be wrong. With an external
CA, it names the files to replace. Kubernetes' own certificates are left to
'kubeadm certs renew'.`,
		Example: `  # Renew whatever has expired on this node.
  etcdplan renew-certificates`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, errors.New("the command takes no argument, and finds the certificates by itself"))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	host := agent.Options{Address: "127.0.0.1"}
	wanted := agent.Renewal{Progress: func(phase string) { say(cmd.ErrOrStderr(), "%s...", phase) }}
	cmd.Flags().BoolVar(&wanted.TrustClock, "trust-clock", false, "renew even if the node's clock seems to be wrong")
	for _, dir := range host.Dirs() {
		if usage := "the directory `DIR` that holds " + dir.Holds; dir.Path == &host.DataDir || dir.Path == &host.PKIDir {
			cmd.Flags().StringVar(dir.Path, dir.Flag, "", usage+" (default: from etcd's manifest)")
		} else {
			cmd.Flags().StringVar(dir.Path, dir.Flag, dir.Default, usage)
		}
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		renewed, err := agent.RenewCertificates(cmd.Context(), host, wanted)
		printRenewed(cmd.OutOrStdout(), renewed)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("%w; run the command as root", err)
		case err != nil && errors.Is(context.Cause(cmd.Context()), ErrSignal):
			return fmt.Errorf("%w; run the command again, since it may have stopped etcd and the API server", ErrSignal)
		case err != nil:
			return err
		}
		printLeftToRenew(cmd.OutOrStdout(), renewed)
		return nil
	}
	return cmd
}

func expiryOf(file agent.Expiry) string { return file.NotAfter.UTC().Format(time.DateOnly) }

func printRenewed(out io.Writer, renewed agent.Renewed) {
	if ca := renewed.CA; ca != nil {
		say(out, "Signed %s again with the same key, until %s.", ca.Path, expiryOf(*ca))
	}
	for _, leaf := range renewed.Leaves {
		say(out, "Renewed %s, until %s.", leaf.Path, expiryOf(leaf))
	}
	if renewed.FormerDir != "" {
		say(out, "The former files are in %s.", renewed.FormerDir)
	}
}

func printLeftToRenew(out io.Writer, renewed agent.Renewed) {
	switch {
	case renewed.Restarted:
		say(out, "Stopped etcd and the API server, and the kubelet is starting them again.")
	case renewed.Held:
		say(out, "A recovery keeps etcd and the API server stopped. They read the CA when they start.")
	case len(renewed.Leaves) > 0:
		say(out, "Nothing needs a restart. If the API server keeps exiting, the kubelet starts it again within 5 minutes.")
	default:
		say(out, "Nothing changed, since this node has no certificate for etcd to renew.")
	}

	say(out, "")
	say(out, "What remains:")
	others := "every other control-plane node"
	if len(renewed.Others) > 0 {
		others += ": " + strings.Join(renewed.Others, ", ")
	}
	say(out, "- If you have not yet, run this command on %s.", others)
	if renewed.Restarted || renewed.Held {
		say(out, "- Give the new ca.crt to any other client that has a copy of it.")
	}
	if ca := renewed.ExpiringCA; ca != nil {
		say(out, "- Replace etcd's CA, with spec.certificates.caIssuedAfter in the plan. %s expires on %s, and no certificate outlasts it.", ca.Path, expiryOf(*ca))
	}
	const kubeadm = "run 'kubeadm certs renew all', and restart the API server, the controller manager and the scheduler"
	if serving := renewed.Serving; serving != nil {
		say(out, "- Kubernetes' own %s expired on %s, so %s.", serving.Path, expiryOf(*serving), kubeadm)
	} else {
		say(out, "- Check Kubernetes' own certificates with 'kubeadm certs check-expiration'. To renew them, %s.", kubeadm)
	}
	say(out, "- Then check the cluster with 'etcdplan doctor'.")
}

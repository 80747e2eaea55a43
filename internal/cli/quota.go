package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

// largestQuota is far above any database that etcd can serve, so a larger SIZE is a slip.
const largestQuota = 1 << 40

var sizeText = regexp.MustCompile(`^([0-9]{1,15}(?:\.[0-9]{1,6})?) ?(?:([KMG])iB?)?$`)

func newQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota SIZE",
		Short: "Raise the quota of a control plane's etcd after NOSPACE",
		Long: `Raise the quota of every member, and disarm NOSPACE. Use this command if the
current keys fill the database, so that the API server can store no plan.

Run the command as root on one control-plane node. It needs no API server. SIZE is
a number of bytes, or has the unit MiB or GiB.

The command first checks each member's disk for room. The nodes' agents then
restart one member at a time, while the other members keep the quorum. An agent
puts the old manifest back if its member does not return. With one or two members,
each restart is an outage. If the command is interrupted, run it again.

The command never lowers the quota, and deletes no key. etcdplan keeps the raised
quota, and warns until you commit the line that the command prints.

If you gave the agent other directories or another port, give this command the same.`,
		Example: `  # Double the default quota.
  etcdplan quota 4GiB`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usageError(cmd, errors.New("name one SIZE, such as 4GiB"))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	host := agent.Options{Address: "127.0.0.1"}
	cmd.Flags().Uint16Var(&host.PeerPort, "peer-port", peer.DefaultPort, "the `PORT` on which the agents call each other")
	offerNoFiles(cmd, "peer-port")
	for _, dir := range host.QuotaDirs() {
		cmd.Flags().StringVar(dir.Path, dir.Flag, dir.Default, "the directory `DIR` that holds "+dir.Holds)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		quota, err := parseQuota(args[0])
		if err != nil {
			return usageError(cmd, err)
		}
		// gRPC would log errors about each member that is restarting.
		apiserver.RedirectKlog(io.Discard)
		raised, err := agent.RaiseQuota(cmd.Context(), host, quota, func(format string, args ...any) { say(cmd.ErrOrStderr(), format, args...) })
		switch {
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("%w; run the command as root", err)
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("%w; run the command on a control-plane node. If you can still change the plan, raise spec.flags.%s instead", err, etcdflags.Quota)
		case errors.Is(err, ErrSignal):
			return fmt.Errorf("%w; an agent finishes the restart that it has begun. To raise the remaining members, run the command again", err)
		case err != nil:
			return err
		}
		printRaised(cmd.OutOrStdout(), quota, raised)
		return nil
	}
	return cmd
}

// parseQuota takes only binary units, since 4G would mean less to Kubernetes than most people expect.
func parseQuota(text string) (int64, error) {
	parts := sizeText.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is no SIZE; give a number of bytes, or a size such as 512MiB or 4GiB", text)
	}
	size, _ := new(big.Rat).SetString(parts[1]) // the pattern has matched
	if parts[2] != "" {
		size.Mul(size, big.NewRat(1<<(10*(1+strings.Index("KMG", parts[2]))), 1))
	}
	switch bytes := new(big.Int).Quo(size.Num(), size.Denom()); {
	case bytes.Cmp(big.NewInt(1<<20)) < 0:
		return 0, fmt.Errorf("%s is under 1 MiB; add a unit, as in 4GiB", text)
	case bytes.Cmp(big.NewInt(largestQuota)) > 0:
		return 0, fmt.Errorf("%s is over %s; etcd recommends at most 8GiB", text, cure.Size(largestQuota))
	default:
		return bytes.Int64(), nil
	}
}

func printRaised(out io.Writer, quota int64, raised cure.Raised) {
	if raised.LeftOut == "" {
		say(out, "Every member has a quota of at least %s, and etcd accepts writes.", cure.Size(quota))
	} else {
		say(out, "Every member that answers has a quota of at least %s, and etcd accepts writes.", cure.Size(quota))
		say(out, "These members did not answer: %s. If one raises NOSPACE when it returns, run this command again.", raised.LeftOut)
	}
	say(out, "etcdplan keeps this quota. Commit it to the plan, which restarts nothing:")
	say(out, "")
	say(out, "  spec:")
	say(out, "    flags:")
	say(out, "      %s: %d", etcdflags.Quota, quota)
}

package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

// maxAttempt limits --attempt, so that etcd's revision stays far from overflowing.
const maxAttempt = 1_000_000

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore SOURCE",
		Short: "Replace a control plane's etcd with a backup",
		Long: `Replace a control plane's etcd cluster with a new cluster that has a backup's data.
Every write since the restored point is lost. If the quorum is lost and a member
has survived, 'etcdplan recover' loses less.

Run the command once, as root, on one control-plane node. It needs no API server.
It stops the other nodes, and they join the new cluster by themselves. On a new
machine that has only /etc/kubernetes/pki, it prepares etcd and a configuration for
'kubeadm init'.

With --peer, run the same command on each of those nodes. They start together.

` + sourceHelp + `

A snapshot may also be a copy of a member's member/snap/db, or a data directory. It
may be compressed, or in a tar or zip archive.

The member's old data is moved to a backup directory, and is never deleted. If the
command is interrupted, run it again.

If you gave the agent other directories, give this command the same directories.`,
		Example: `  # Restore a snapshot.
  etcdplan restore snapshot.db

  # Take a working cluster ten minutes back.
  etcdplan restore s3://backups/etcd --time 10m --force

  # Restore two members. Run the same command on cp1 and on cp2.
  etcdplan restore snapshot.db --peer cp1=https://192.0.2.11:2380 --peer cp2=https://192.0.2.12:2380`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return usageError(cmd, errors.New("name one snapshot, or one other SOURCE"))
			}
			return nil
		},
	}
	node := addNodeFlags(cmd)
	flags, wanted, points := cmd.Flags(), &node.wanted, addPointFlags(cmd)
	peers := flags.StringArray("peer", nil,
		"a member of the new cluster and its peer URL, as `NAME=URL`; repeat for every member, including this node's (default: this node alone)")
	flags.IntVar(&wanted.Attempt, "attempt", 0,
		"the restore's attempt number; etcd starts `N` billion revisions above the snapshot. To repeat a restore, use a higher number, "+
			"the same on every node (default: the lowest number that passes all earlier revisions)")
	flags.BoolVar(&wanted.Force, "force", false, "restore even if etcd has a quorum, or if the snapshot has a CORRUPT alarm")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if wanted.Peers, err = parsePeers(*peers); err != nil {
			return usageError(cmd, err)
		}
		if wanted.Attempt < 0 || wanted.Attempt > maxAttempt {
			return usageError(cmd, fmt.Errorf("--attempt must be from 1 to %d", maxAttempt))
		}
		if wanted.Point, err = points.point(time.Now()); err != nil {
			return usageError(cmd, err)
		}
		wanted.Ago, _ = points.ago()
		wanted.Snapshot = args[0]
		done, err := node.run(cmd, func(progress *phases) (agent.Recovered, error) {
			wanted.MayBeCutOff = func(unfenced *survey.Unfenced) error {
				progress.pause()
				return askIfOff(cmd, unfenced.Silent, wanted.Force)
			}
			return agent.Restore(cmd.Context(), node.host, *wanted)
		})
		if err == nil {
			printRestore(cmd.OutOrStdout(), done)
		}
		return err
	}
	return cmd
}

// askIfOff is for members that do not answer, and could form a quorum. A restore gives their writes up whether they
// are off or not, and they are fenced when they come back. So a script goes on, and only a person is asked.
func askIfOff(cmd *cobra.Command, silent []string, force bool) error {
	say(cmd.ErrOrStderr(), "No answer comes from %s. Members that are only cut off from this node may still accept writes. "+
		"They give those writes up as soon as they reach this node again.", strings.Join(silent, ", "))
	if in, isFile := cmd.InOrStdin().(*os.File); force || !isFile || !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	return ask(cmd, bufio.NewReader(cmd.InOrStdin()), "Are they off, so that the restore can go on?", "--stopped="+strings.Join(silent, ","))
}

func parsePeers(texts []string) (map[string]string, error) {
	peers := map[string]string{}
	for _, text := range texts {
		name, peerURL, _ := strings.Cut(text, "=")
		parsed, err := url.Parse(peerURL)
		switch {
		case err != nil || name == "" || strings.Contains(text, ",") || parsed.Port() == "" || parsed.Path != "" || (parsed.Scheme != "https" && parsed.Scheme != "http"):
			return nil, fmt.Errorf("--peer %s must be one member's name and peer URL, such as cp1=https://192.0.2.11:2380", text)
		case peers[name] != "" || slices.Contains(slices.Collect(maps.Values(peers)), peerURL):
			return nil, fmt.Errorf("--peer %s repeats a name or a URL; list each member once", text)
		}
		peers[name] = peerURL
	}
	return peers, nil
}

func printRestore(out io.Writer, done agent.Recovered) {
	member, db := done.Member, done.Database.Database
	if done.Already {
		say(out, "%s is already restored, with the token %s. Nothing changed. "+
			"To restore the snapshot again, use --attempt %d on every node.", member.Name, member.Token, done.Attempt+1)
		if done.Machine != nil {
			printSteps(out, machineSteps(done.Machine))
		}
		return
	}
	say(out, "Restored %s, with the token %s.", member.Name, member.Token)
	say(out, "Its data is from %s, at %s, and continues from revision %d.", db.From, describePoint(db.Revision, done.Database.Time), member.Revision(db))
	if !db.Sealed {
		say(out, "The file is a member's own database, which has no checksum. Its pages and records were checked instead.")
	}
	printDatabaseNotes(out, done)
	printOldData(out, done)

	var steps []string
	if done.Machine != nil {
		steps = machineSteps(done.Machine)
	}
	printSteps(out, slices.Concat(steps, []string{peersStep(done)}, growthSteps(done)))
}

// peersStep says on which other nodes the command is to run.
func peersStep(done agent.Recovered) string {
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(done.Member.Peers)), func(name string) bool { return name == done.Member.Name })
	if len(others) == 0 {
		return "Do not restore another node. This node is a whole cluster, and the other nodes join it."
	}
	step := fmt.Sprintf("Run the same command on %s, if you have not yet. Every node must print the same token. "+
		"etcd serves once a majority of the nodes is restored.", strings.Join(others, ", "))
	if done.Pinned.Revision > 0 {
		step += fmt.Sprintf(" Add --revision %d there, because the newest point can move.", done.Pinned.Revision)
	}
	if len(done.Behind) > 0 {
		step += fmt.Sprintf(" Run the command again on %s, with --attempt %d --force, because this node has served higher revisions than were restored there.", strings.Join(done.Behind, ", "), done.Attempt)
	} else if done.Attempt > 1 {
		step += fmt.Sprintf(" A node that missed an earlier restore may print a different token. If so, run the command there again, with --attempt %d.", done.Attempt)
	}
	return step
}

// machineSteps says how kubeadm sets up the rest of a new machine.
func machineSteps(machine *agent.NewMachine) (steps []string) {
	const ignored = "--ignore-preflight-errors=DirAvailable--var-lib-etcd,FileAvailable--etc-kubernetes-manifests-etcd.yaml"
	if machine.ConfigFile == "" {
		return []string{
			fmt.Sprintf("Find your former kubeadm configuration, since %s. Set its advertiseAddress to %s. If it has etcd-servers, set those to %s.",
				machine.NoConfig, machine.Address, strings.Join(machine.Endpoints, ",")),
			"Run: kubeadm init --config FILE --skip-phases=etcd,addon " + ignored,
		}
	}
	if len(machine.Missing) > 0 {
		steps = append(steps, fmt.Sprintf("Put back what the control plane's pods mount: %s.", strings.Join(machine.Missing, ", ")))
	}
	if host, _, _ := net.SplitHostPort(machine.Endpoint); machine.Endpoint == "" {
		steps = append(steps, "The cluster has no controlPlaneEndpoint. If this machine's address is new, join the other nodes again afterwards.")
	} else if host != machine.Address && machine.Endpoint != machine.Address {
		steps = append(steps, fmt.Sprintf("Make the control plane's endpoint, %s, lead to this machine, %s.", machine.Endpoint, machine.Address))
	}
	return append(steps, fmt.Sprintf("With the kubelet and kubeadm of %s, run: kubeadm init --config %s %s", machine.Version, machine.ConfigFile, ignored))
}

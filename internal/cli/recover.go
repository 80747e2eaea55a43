package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

// remindEvery is the longest that recover and restore are silent.
const remindEvery = 5 * time.Second

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover [SOURCE]",
		Short: "Bring back a control plane whose etcd has lost its quorum",
		Long: `Bring back a control plane whose etcd has lost its quorum for good. Run the command
once, as root, on one control-plane node. It needs no API server.

The command asks the other nodes what they have left. It shows the survivors, what
may be lost and what it will do, and then asks you. It starts a new etcd cluster on
this node, from the most complete log or from a newer backup. The other nodes join
that cluster by themselves, also if they come back later.

By default, the backups are those in the plan's bucket.
` + sourceHelp + `

Old data is moved to a backup directory, and is never deleted. If the command is
interrupted, run it again.`,
		Example: `  # Recover, after cp2 and cp3 have been lost.
  etcdplan recover --stopped=cp2,cp3

  # Consider the plan's bucket too, and ask no question.
  etcdplan recover --stopped=cp2,cp3 --credentials-dir /root/bucket --yes`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 1 && args[0] == "") {
				return usageError(cmd, errors.New("name one SOURCE, or none for the plan's bucket"))
			}
			return nil
		},
	}
	node := addNodeFlags(cmd)
	yes := cmd.Flags().BoolP("yes", "y", false, "recover without asking")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			node.wanted.Snapshot = args[0]
		}
		done, err := node.run(cmd, func(progress *phases) (agent.Recovered, error) {
			return agent.Recover(cmd.Context(), node.host, node.wanted, &recoveryDialog{cmd: cmd, progress: progress, yes: *yes, stopped: node.wanted.Stopped})
		})
		if err == nil {
			printRecovery(cmd.OutOrStdout(), done)
		}
		return err
	}
	return cmd
}

// nodeFlags are the flags that recover and restore share.
type nodeFlags struct {
	host   agent.Options
	wanted agent.Recovery
	keys   *keyFlags
}

func addNodeFlags(cmd *cobra.Command) *nodeFlags {
	n, flags := &nodeFlags{keys: addKeyFlags(cmd)}, cmd.Flags()
	flags.StringSliceVar(&n.wanted.Stopped, "stopped", nil, "the `NAMES` of members that do not answer, and that you know to be off, separated by commas")
	flags.StringVar(&n.wanted.Version, "etcd-version", "", "the `VERSION` of etcd in the manifest's image, if the image's tag does not name it")
	flags.StringVar(&n.host.Node, "node", "", "this node's `NAME` in Kubernetes (default: the member's name in etcd.yaml, or else the host name)")
	flags.StringVar(&n.host.Address, "address", "", "the `IP` of a node that has no etcd.yaml (default: the API server's, or else that of the default route)")
	flags.Uint16Var(&n.host.PeerPort, "peer-port", peer.DefaultPort, "the `PORT` on which the agents call each other")
	for _, dir := range n.host.Dirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, "the directory `DIR` that holds "+dir.Holds)
	}
	offerNoFiles(cmd, "stopped", "etcd-version", "node", "address", "peer-port")
	return n
}

// run checks the flags, and runs work with a display of its progress.
func (n *nodeFlags) run(cmd *cobra.Command, work func(*phases) (agent.Recovered, error)) (done agent.Recovered, err error) {
	if n.wanted.Version != "" && !version.Of(n.wanted.Version).Known() {
		return done, usageError(cmd, errors.New("--etcd-version must be a version such as 3.7.4"))
	}
	if n.host.Address != "" && net.ParseIP(n.host.Address) == nil {
		return done, usageError(cmd, errors.New("--address must be an IP address"))
	}
	if n.wanted.Keys, err = n.keys.options(); err != nil {
		return done, err
	}
	for _, dir := range n.host.Dirs() {
		*dir.Path = filepath.Clean(*dir.Path)
	}
	progress := &phases{out: cmd.ErrOrStderr()}
	n.wanted.Progress = progress.begin

	// gRPC would log errors about an etcd that is down, which is the usual case here.
	apiserver.RedirectKlog(io.Discard)
	done, err = work(progress)
	if progress.pause(); errors.Is(err, fs.ErrPermission) {
		return done, fmt.Errorf("%w; run the command as root", err)
	}
	if err == nil && done.Database != nil {
		printNotes(cmd.ErrOrStderr(), done.Database.Notes)
	}
	return done, err
}

// phases prints each phase as it begins, and again while it lasts.
type phases struct {
	out      io.Writer
	mu       sync.Mutex
	reminder *time.Timer
}

func (p *phases) begin(phase string) {
	p.pause()
	p.mu.Lock()
	defer p.mu.Unlock()
	say(p.out, "%s...", phase)
	began := time.Now()
	var reminder *time.Timer
	reminder = time.AfterFunc(remindEvery, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.reminder == reminder {
			say(p.out, "%s (%s)...", phase, time.Since(began).Round(time.Second))
			reminder.Reset(remindEvery)
		}
	})
	p.reminder = reminder
}

// pause prints nothing more until the next phase.
func (p *phases) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reminder != nil {
		p.reminder.Stop()
		p.reminder = nil
	}
}

func printRecovery(out io.Writer, done agent.Recovered) {
	report := done.Report
	if done.Already {
		say(out, "The cluster %s was recovered at %s, and has a quorum. Nothing changed.", report.ClusterID, report.At.UTC().Format(time.RFC3339))
		return
	}
	say(out, "Recovered. etcd on %s serves the new cluster %s, from %s, at revision %d.", done.Member.Name, report.ClusterID, report.Source, report.Revision)
	if report.HighestRevision > report.Revision {
		say(out, "The old cluster had reached revision %d, so at least %s given up.", report.HighestRevision, revisionsWere(report.HighestRevision-report.Revision))
	}
	if done.Database != nil {
		printDatabaseNotes(out, done)
	}
	printOldData(out, done)
	printSteps(out, growthSteps(done))
}

func revisionsWere(count int64) string {
	if count == 1 {
		return "1 revision was"
	}
	return fmt.Sprintf("%d revisions were", count)
}

// printDatabaseNotes says what is unusual about the data that the new cluster has started from.
func printDatabaseNotes(out io.Writer, done agent.Recovered) {
	db := done.Database.Database
	if db.OneMeta {
		say(out, "One of the database's two meta pages is damaged, so the last 100 ms of writes may be missing.")
	}
	if db.Applied > 0 {
		say(out, "Requests that were only in the member's write-ahead log, and are included: %d.", db.Applied)
	}
	if db.LogFault != "" {
		say(out, "The member's latest writes may be missing, because %s.", db.LogFault)
	}
	if db.Corrupt {
		say(out, "The snapshot's CORRUPT alarm is cleared.")
	}
	if added := done.Member.NewAdmins(db); len(added) > 0 {
		say(out, "The snapshot has etcd's authentication enabled, so these users were added, with the role root: %s.", strings.Join(added, ", "))
	}
}

func printOldData(out io.Writer, done agent.Recovered) {
	if done.Aside != "" {
		say(out, "The member's old data is in the backup directory %s.", done.Aside)
	}
}

// growthSteps says how the other nodes become members.
func growthSteps(done agent.Recovered) (steps []string) {
	if len(done.Rejoining) > 0 {
		steps = append(steps, fmt.Sprintf("The plan adds %s to the new cluster by itself. The old data stays there, in before-restore-*.", strings.Join(done.Rejoining, ", ")))
	}
	if len(done.Missed) > 0 {
		steps = append(steps, fmt.Sprintf("Bring back %s, or join new control-plane nodes with kubeadm. Either way, the cluster grows with no further command. "+
			"If a node comes back with no etcdplan agent, reset it before it starts.", strings.Join(done.Missed, ", ")))
	}
	return append(steps, "Follow the plan with 'etcdplan status --watch'.")
}

func printSteps(out io.Writer, steps []string) {
	say(out, "Next:")
	for i, step := range steps {
		say(out, "  %d. %s", i+1, step)
	}
}

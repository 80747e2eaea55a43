package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

// maxAttempt limits --attempt, so that etcd's revision stays far from overflowing.
const maxAttempt = 1_000_000

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore SOURCE",
		Short: "Start this node's etcd again from a backup",
		Long: `Start this control-plane node's etcd again from a backup, after the quorum is lost
or to undo a mistake. Every write since the restored point is lost.

Run the command as root on each remaining control-plane node, with the same
SOURCE, the same point and the same --peer flags. It needs no API server. Together
the nodes form a new etcd cluster, which the plan then manages.

` + sourceHelp + `

A snapshot may also be a copy of a member's member/snap/db, or a data directory. It
may be compressed, or in a tar or zip archive.

The member's old data is moved to a backup directory, and is never deleted. If the
command is interrupted, run it again.

If you gave the agent other directories, give this command the same directories.`,
		Example: `  # Restore a cluster of one member.
  etcdplan restore snapshot.db

  # Take a working cluster of one member ten minutes back.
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
	var wanted agent.Recovery
	host := agent.Options{Address: "127.0.0.1"}
	flags, keys, points := cmd.Flags(), addKeyFlags(cmd), addPointFlags(cmd)
	peers := flags.StringArray("peer", nil,
		"a member of the new cluster and its peer URL, as `NAME=URL`; repeat for every member, including this node's (default: this node alone)")
	flags.IntVar(&wanted.Attempt, "attempt", 0,
		"the restore's attempt number; etcd starts `N` billion revisions above the snapshot. To repeat a restore, use a higher number, "+
			"the same on every node (default: the lowest number that passes all earlier revisions)")
	flags.BoolVar(&wanted.Force, "force", false, "restore even if this node's etcd has a quorum, or if the snapshot has a CORRUPT alarm")
	flags.StringVar(&wanted.Version, "etcd-version", "", "the `VERSION` of etcd in the manifest's image, if the image's tag does not name it")
	for _, dir := range host.Dirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, "the directory `DIR` that holds "+dir.Holds)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if wanted.Peers, err = parsePeers(*peers); err != nil {
			return usageError(cmd, err)
		}
		if wanted.Version != "" && !version.Of(wanted.Version).Known() {
			return usageError(cmd, errors.New("--etcd-version must be a version such as 3.7.4"))
		}
		if wanted.Attempt < 0 || wanted.Attempt > maxAttempt {
			return usageError(cmd, fmt.Errorf("--attempt must be from 1 to %d", maxAttempt))
		}
		if wanted.Point, err = points.point(time.Now()); err != nil {
			return usageError(cmd, err)
		}
		if wanted.Keys, err = keys.options(); err != nil {
			return err
		}
		wanted.Ago, _ = points.ago()
		wanted.Snapshot, host.DataDir = args[0], filepath.Clean(host.DataDir)
		wanted.Progress = func(part string) { say(cmd.ErrOrStderr(), "%s...", part) }

		// gRPC would log errors about an etcd that is down, which is the usual case here.
		apiserver.RedirectKlog(io.Discard)
		done, err := agent.Restore(cmd.Context(), host, wanted)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; run the command as root", err)
		} else if err != nil {
			return err
		}
		printNotes(cmd.ErrOrStderr(), done.Database.Notes)
		printRecovered(cmd.OutOrStdout(), done)
		return nil
	}
	return cmd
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

func printRecovered(out io.Writer, done agent.Recovered) {
	member, db := done.Member, done.Database.Database
	if done.Already {
		say(out, "%s is already restored, with the token %s. Nothing changed. "+
			"To restore the snapshot again, use --attempt %d on every node.", member.Name, member.Token, done.Attempt+1)
		return
	}
	say(out, "Restored %s, with the token %s.", member.Name, member.Token)
	say(out, "Its data is from %s, at %s, and continues from revision %d.", db.From, describePoint(db.Revision, done.Database.Time), member.Revision(db))
	if !db.Sealed {
		say(out, "The file is a member's own database, which has no checksum. Its pages and records were checked instead.")
	}
	if db.OneMeta {
		say(out, "One of the database's two meta pages is damaged, so the last 100 ms of writes may be missing.")
	}
	if db.Applied > 0 {
		say(out, "It includes %d requests that were only in the member's write-ahead log.", db.Applied)
	}
	if db.LogFault != "" {
		say(out, "The member's latest writes may be missing, because %s.", db.LogFault)
	}
	if db.Corrupt {
		say(out, "The snapshot's CORRUPT alarm is cleared.")
	}
	if added := member.NewAdmins(db); len(added) > 0 {
		say(out, "The snapshot has etcd's authentication enabled, so these users were added, with the role root: %s.", strings.Join(added, ", "))
	}
	if done.Aside != "" {
		say(out, "The member's old data is in the backup directory %s.", done.Aside)
	}

	say(out, "Next:")
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(member.Peers)), func(name string) bool { return name == member.Name })
	if len(others) == 0 {
		say(out, "  1. Do not restore another node. This node is a whole cluster, and each other node would become a separate cluster.")
	} else {
		say(out, "  1. Run the same command on %s, if you have not yet. Every node must print the same token. "+
			"etcd serves once a majority of the nodes is restored.", strings.Join(others, ", "))
	}
	if len(others) > 0 && done.Pinned.Revision > 0 {
		say(out, "     Add --revision %d there, because the newest point can move.", done.Pinned.Revision)
	}
	if len(done.Behind) > 0 {
		say(out, "     Run the command again on %s, with --attempt %d --force, because this node has served higher revisions than were restored there.", strings.Join(done.Behind, ", "), done.Attempt)
	} else if len(others) > 0 && done.Attempt > 1 {
		say(out, "     A node that missed an earlier restore may print a different token. If so, run the command there again, with --attempt %d.", done.Attempt)
	}
	say(out, "  2. Keep every other old member's node off until you have reset it. Together, those members could revive the old cluster.")
	say(out, "  3. Once the API server answers, delete the Node and the EtcdMember of each of those nodes.")
	say(out, "  4. Follow the plan with 'etcdplan status'.")
}

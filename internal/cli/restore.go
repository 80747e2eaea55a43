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

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

// maxAttempt keeps revisions far from overflowing.
const maxAttempt = 1_000_000

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore SNAPSHOT",
		Short: "Start this host's etcd again from a snapshot, after a lost quorum",
		Long: `Run this as root on each control-plane host that is left, with the same snapshot and
the same --peer flags. It needs no API server. Together the hosts form a new cluster,
which the plan picks up. Every write since the snapshot is lost.

SNAPSHOT is a snapshot, a copy of a member's member/snap/db, or a data directory. It may
be compressed, or in a tar or zip archive.

The former data is set aside, never deleted. If it is interrupted, run it again.`,
		Example: `  etcdplan restore snapshot.db --peer cp1=https://192.0.2.11:2380 --peer cp2=https://192.0.2.12:2380`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usageError(cmd, errors.New("name one snapshot"))
			}
			return nil
		},
	}
	var wanted agent.Recovery
	host := agent.Options{Address: "127.0.0.1"}
	flags := cmd.Flags()
	peers := flags.StringArray("peer", nil, "`NAME=URL` of each member of the new cluster, this one too; with none, this host is alone")
	flags.IntVar(&wanted.Attempt, "attempt", 0, "start this many billion revisions above the snapshot, on every host; by default, the fewest that pass all earlier ones")
	flags.BoolVar(&wanted.Force, "force", false, "restore although this host's etcd has a quorum, or the snapshot a CORRUPT alarm")
	flags.StringVar(&wanted.Version, "etcd-version", "", "the version in the manifest's image, if its tag does not say")
	for _, dir := range host.Dirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, dir.Holds)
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
		wanted.Snapshot, host.DataDir = args[0], filepath.Clean(host.DataDir)
		wanted.Progress = func(part string) { say(cmd.ErrOrStderr(), "%s...", part) }

		// gRPC would complain of an etcd that is down, which is the usual case here.
		apiserver.RedirectKlog(io.Discard)
		done, err := agent.Restore(cmd.Context(), host, wanted)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; run it as root", err)
		} else if err != nil {
			return err
		}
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
		case err != nil || name == "" || strings.Contains(text, ",") || parsed.Port() == "" || parsed.Path != "" || parsed.Scheme != "https" && parsed.Scheme != "http":
			return nil, fmt.Errorf("--peer %s must be one member's name and peer URL, such as cp1=https://192.0.2.11:2380", text)
		case peers[name] != "" || slices.Contains(slices.Collect(maps.Values(peers)), peerURL):
			return nil, fmt.Errorf("--peer %s repeats a name or a URL; list each member once", text)
		}
		peers[name] = peerURL
	}
	return peers, nil
}

func printRecovered(out io.Writer, done agent.Recovered) {
	member, db := done.Member, done.Database
	if done.Already {
		say(out, "%s is restored already, with the token %s. Nothing changed. To go back to the snapshot once more, use --attempt %d on every host.", member.Name, member.Token, done.Attempt+1)
		return
	}
	say(out, "Restored %s, with the token %s.", member.Name, member.Token)
	say(out, "Its data is from %s, at revision %d, and goes on from revision %d.", db.From, db.Revision, member.Revision(db))
	if !db.Sealed {
		say(out, "That is a member's own database, which has no digest. Its pages and records were checked instead.")
	}
	if db.OneMeta {
		say(out, "One of its two meta pages is damaged, so it may lack its last 100 ms of writes.")
	}
	if done.Unapplied > 0 {
		say(out, "Its log has %d committed entries that the database lacks, which are NOT restored. To keep them, start etcd on a copy of that data directory, "+
			"cut off from its peers, which applies them. Stop it, and restore that copy.", done.Unapplied)
	}
	if db.Corrupt {
		say(out, "The snapshot's CORRUPT alarm is cleared.")
	}
	if added := member.NewAdmins(db); len(added) > 0 {
		say(out, "The snapshot has etcd's auth on, so these users were added, with the role root: %s.", strings.Join(added, ", "))
	}
	if done.Aside != "" {
		say(out, "Its former data is in %s.", done.Aside)
	}

	say(out, "Next:")
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(member.Peers)), func(name string) bool { return name == member.Name })
	if len(others) == 0 {
		say(out, "  1. Restore no other host: this one is a whole cluster, and each would be another.")
	} else {
		say(out, "  1. Run the same command on %s, if you have not. Each must print the same token. etcd serves once most have.", strings.Join(others, ", "))
	}
	if len(done.Behind) > 0 {
		say(out, "     Run it again on %s, with --attempt %d --force: this host has served higher revisions than were restored there.", strings.Join(done.Behind, ", "), done.Attempt)
	} else if len(others) > 0 && done.Attempt > 1 {
		say(out, "     A host that missed an earlier restore may print another. Run it there again, with --attempt %d.", done.Attempt)
	}
	say(out, "  2. Keep every other former member off until it is reset: together they could revive the old cluster.")
	say(out, "  3. Once the API server answers, delete those hosts' Nodes and EtcdMembers.")
	say(out, "  4. Follow the plan with 'etcdplan status'.")
}

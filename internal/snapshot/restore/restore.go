// Package restore turns a snapshot into the data directory of a new cluster's member.
//
// The revision is raised and marked as compacted, so that no client sees the revision decrease, and every
// watcher lists again. The new cluster has none of the old cluster's alarms.
package restore

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// RevisionBump is added to the snapshot's revision. It is more revisions than a cluster writes between a
// snapshot and its restore.
const RevisionBump = 1_000_000_000

// Member is a member of a new cluster. Members that are restored with the same Peers and Token form one
// cluster.
type Member struct {
	Name string
	// Peers are the peer URLs by name, the member's own included.
	Peers map[string]string
	Token string
	// Lead is added to RevisionBump, to stay ahead of an earlier restore.
	Lead int64
	// Admins are the common names of the certificates that manage the cluster. If the snapshot has etcd's
	// authentication enabled, each name that is not yet a user becomes a user with the role root.
	Admins []string
	// Quota is the limit that etcd will put on the database's size, or 0 if that is not known.
	Quota int64
	// Owner becomes the owner of the staged data. Set it if etcd runs as a different user than the restore.
	Owner *Owner
	// KeepHistory leaves the revision and the history as they are, so that the data can be compared with its
	// source's hash. No client of the source may ever reach such a member.
	KeepHistory bool
}

// Owner is a user and a group, by number.
type Owner struct{ User, Group int }

// Alone returns a Member that is the only member of its cluster.
func Alone(name, peerURL, token string) Member {
	return Member{Name: name, Peers: map[string]string{name: peerURL}, Token: token}
}

// Cluster returns the peers in the format of --initial-cluster, always in the same order.
func (m Member) Cluster() string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(m.Peers)) {
		entries = append(entries, name+"="+m.Peers[name])
	}
	return strings.Join(entries, ",")
}

// ClusterID returns the ID that etcd derives from the peers and the token, or "" if etcd would reject the
// peers.
func (m Member) ClusterID() string {
	peers, err := types.NewURLsMap(m.Cluster())
	if err != nil {
		return ""
	}
	cluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), m.Token, peers)
	if err != nil {
		return ""
	}
	return cluster.ID().String()
}

// Revision returns the revision at which the member starts when it is restored from db.
func (m Member) Revision(db *source.Database) int64 { return db.Revision + RevisionBump + m.Lead }

// Into restores any source into a data directory that is missing or empty. A failure leaves the directory
// partly filled.
func Into(dataDir, from string, member Member) error {
	scratch := dataDir + ".unpacked"
	defer func() { _ = os.RemoveAll(scratch) }()
	db, err := source.Open(from, scratch)
	if err != nil {
		return err
	}
	return fill(dataDir, db, member)
}

func fill(dataDir string, db *source.Database, member Member) (err error) {
	// If the disk fails, etcd's libraries panic or log a fatal entry.
	log := zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("could not write the restored database (%v); check the disk that holds %s", failure, dataDir)
		}
	}()
	config := etcdutl.RestoreConfig{
		SnapshotPath: db.Path, SkipHashCheck: !db.Sealed, OutputDataDir: dataDir, Name: member.Name, PeerURLs: []string{member.Peers[member.Name]},
		InitialCluster: member.Cluster(), InitialClusterToken: member.Token,
	}
	if !member.KeepHistory {
		config.RevisionBump, config.MarkCompacted = uint64(member.Revision(db)-db.LastRow), true
	}
	err = etcdutl.NewV3(log).Restore(config)
	if err := cmp.Or(db.Unchanged(), err); err != nil {
		return err
	}
	return ready(log, datadir.Database(dataDir), db, member)
}

// MemberDir returns the directory that holds all of etcd's data, so that one rename moves the data.
func MemberDir(dataDir string) string { return filepath.Join(dataDir, "member") }

func originPath(dataDir string) string { return filepath.Join(MemberDir(dataDir), "restored-from") }

// Stage restores durably into a staging directory, and stores origin with the data.
func Stage(stagingDir string, db *source.Database, member Member, origin string) error {
	if err := fsutil.NeedRoomFor("the restored data", filepath.Dir(stagingDir), db.Size); err != nil {
		return err
	}
	if err := fill(stagingDir, db, member); err != nil {
		return err
	}
	if err := os.WriteFile(originPath(stagingDir), []byte(origin), 0o600); err != nil {
		return err
	}
	return filepath.WalkDir(stagingDir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && member.Owner != nil {
			err = os.Chown(path, member.Owner.User, member.Owner.Group)
		}
		if err != nil {
			return err
		}
		return fsutil.Sync(path)
	})
}

// Install atomically moves staged data into a data directory on the same disk. It fails if the data directory
// already has data.
func Install(stagingDir, dataDir string) error {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	if err := fsutil.Sync(filepath.Dir(dataDir)); err != nil {
		return err
	}
	if err := os.Rename(MemberDir(stagingDir), MemberDir(dataDir)); err != nil {
		return err
	}
	return fsutil.Sync(dataDir)
}

// Origin returns the origin that Stage stored in a data directory, or "" if the data is not from a restore.
func Origin(dataDir string) string {
	noted, _ := os.ReadFile(originPath(dataDir))
	return string(noted)
}

// Package restore turns a verified snapshot into the data directory of a new cluster's member.
//
// The revision is raised and marked compacted, so that no client sees it go back, and every
// watcher reads afresh.
package restore

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdplan/etcdplan/internal/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// RevisionBump is more than a cluster writes between a snapshot and its restore.
const RevisionBump = 1_000_000_000

// Member is one of a new cluster. Those restored with the same Peers and Token form it together.
type Member struct {
	Name string
	// Peers are the peer URLs by name, the member's own included.
	Peers map[string]string
	Token string
	// Lead adds to RevisionBump, to stay ahead of an earlier restore of the same snapshot.
	Lead uint64
}

// Alone is the only member of its cluster.
func Alone(name, peerURL, token string) Member {
	return Member{Name: name, Peers: map[string]string{name: peerURL}, Token: token}
}

// Cluster spells the peers as etcd's --initial-cluster does, always in the same order.
func (m Member) Cluster() string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(m.Peers)) {
		entries = append(entries, name+"="+m.Peers[name])
	}
	return strings.Join(entries, ",")
}

// Into fills a data directory that is missing or empty. A failure leaves it half filled.
func Into(dataDir, snapshotPath string, member Member) (err error) {
	// etcdutl answers a failure of the disk with a panic, or by logging it as fatal.
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("could not write the restored database (%v); check the disk that holds %s", failure, dataDir)
		}
	}()
	return etcdutl.NewV3(zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))).Restore(etcdutl.RestoreConfig{
		SnapshotPath: snapshotPath, OutputDataDir: dataDir, Name: member.Name, PeerURLs: []string{member.Peers[member.Name]},
		InitialCluster: member.Cluster(), InitialClusterToken: member.Token,
		RevisionBump: RevisionBump + member.Lead, MarkCompacted: true,
	})
}

// MemberDir holds all of etcd's data, so that one rename moves it.
func MemberDir(dataDir string) string { return filepath.Join(dataDir, "member") }

func originPath(dataDir string) string { return filepath.Join(MemberDir(dataDir), "restored-from") }

// Stage restores into a directory of its own, durably, and notes an origin with the data.
func Stage(stagingDir, snapshotPath string, member Member, origin string) error {
	if err := Into(stagingDir, snapshotPath, member); err != nil {
		return err
	}
	if err := os.WriteFile(originPath(stagingDir), []byte(origin), 0o600); err != nil {
		return err
	}
	return filepath.WalkDir(stagingDir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return snapshot.Sync(path)
	})
}

// Revision is that of staged data.
func Revision(stagingDir string) (revision int64, err error) {
	db, err := bolt.Open(runner.Database(stagingDir), 0o400, &bolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bolt.Tx) error {
		// The bump has put the last key there, and each begins with its revision.
		last, _ := tx.Bucket([]byte("key")).Cursor().Last()
		revision = int64(binary.BigEndian.Uint64(last))
		return nil
	})
	return revision, err
}

// Install moves staged data into a data directory on the same disk, whole or not at all.
// It fails if that has data.
func Install(stagingDir, dataDir string) error {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	if err := snapshot.Sync(filepath.Dir(dataDir)); err != nil {
		return err
	}
	if err := os.Rename(MemberDir(stagingDir), MemberDir(dataDir)); err != nil {
		return err
	}
	return snapshot.Sync(dataDir)
}

// IsFrom reports whether the data in a directory was staged with this origin.
func IsFrom(dataDir, origin string) bool {
	noted, err := os.ReadFile(originPath(dataDir))
	return err == nil && string(noted) == origin
}

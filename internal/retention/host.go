package retention

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// Host says where a host keeps its copies, and which member is its own.
type Host struct {
	// RemovedPrefix begins the path of each removed member's data, and Database is the file within.
	RemovedPrefix, Database string
	SnapshotsDir            string
	MemberID, ClientURL     string
}

// Copy is a removed member's data, or a snapshot.
type Copy struct {
	Path     string
	MadeAt   time.Time
	Snapshot bool

	database string
}

// removedSuffix follows the prefix. A copy that a person has renamed is theirs.
var removedSuffix = regexp.MustCompile(`^(?:[0-9a-f]*|unknown)-(\d{10})$`)

// RemovedPath is where the data of a member goes that is removed now.
func RemovedPath(prefix, memberID string) string {
	return fmt.Sprintf("%s%s-%d", prefix, memberID, time.Now().Unix())
}

func (h Host) runs(peer v1.Peer) bool {
	return peer.ID == h.MemberID || peer.ClientURL == h.ClientURL
}

// Copies lists only what etcdplan has made, and follows no link.
func (h Host) Copies() (copies []Copy, err error) {
	dir, prefix := filepath.Split(h.RemovedPrefix)
	removed, removedErr := readDir(dir)
	for _, entry := range removed {
		suffix, found := strings.CutPrefix(entry.Name(), prefix)
		if stamp := removedSuffix.FindStringSubmatch(suffix); found && stamp != nil && entry.IsDir() {
			seconds, _ := strconv.ParseInt(stamp[1], 10, 64) // they are ten digits
			path := filepath.Join(dir, entry.Name())
			copies = append(copies, Copy{Path: path, MadeAt: time.Unix(seconds, 0), database: filepath.Join(path, h.Database)})
		}
	}

	snapshots, err := readDir(h.SnapshotsDir)
	for _, entry := range snapshots {
		clusterID, _, _ := strings.Cut(entry.Name(), "-")
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && isID(clusterID) && snapshot.IsOf(clusterID, entry.Name()) {
			path := filepath.Join(h.SnapshotsDir, entry.Name())
			copies = append(copies, Copy{Path: path, MadeAt: info.ModTime(), Snapshot: true, database: path})
		}
	}
	return copies, errors.Join(removedErr, err)
}

func isID(text string) bool {
	_, err := strconv.ParseUint(text, 16, 64)
	return err == nil
}

func readDir(dir string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

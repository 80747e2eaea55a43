package retention

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"google.golang.org/protobuf/proto"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// Host says where a host keeps its copies, and which member is its own.
type Host struct {
	// RemovedPrefix begins the path of each removed member's data. MemberDir is the subdirectory that holds wal
	// and snap.
	RemovedPrefix, MemberDir string
	SnapshotsDir             string
	MemberID, ClientURL      string
}

// Copy is a removed member's data, or a snapshot.
type Copy struct {
	Path     string
	Snapshot bool

	memberDir string
	removedAt time.Time
	// clusterID and revision are set by read. A copy without any key has revision 0.
	clusterID string
	revision  int64
}

// removedSuffix matches what follows RemovedPrefix. A copy that a person has renamed does not match, and is never
// deleted.
var removedSuffix = regexp.MustCompile(`^(?:[0-9a-f]*|unknown)-(\d{10})$`)

// RemovedPath returns the backup directory for the data of a member that is removed now.
func RemovedPath(prefix, memberID string) string {
	return fmt.Sprintf("%s%s-%d", prefix, memberID, time.Now().Unix())
}

func (h Host) runs(peer v1.Peer) bool {
	return peer.ID == h.MemberID || peer.ClientURL == h.ClientURL
}

// Copies lists the copies that etcdplan has made on the host. It follows no symbolic link.
func (h Host) Copies() (copies []Copy, err error) {
	dir, prefix := filepath.Split(h.RemovedPrefix)
	removed, removedErr := readDir(dir)
	for _, entry := range removed {
		suffix, found := strings.CutPrefix(entry.Name(), prefix)
		if stamp := removedSuffix.FindStringSubmatch(suffix); found && stamp != nil && entry.IsDir() {
			seconds, _ := strconv.ParseInt(stamp[1], 10, 64) // they are ten digits
			path := filepath.Join(dir, entry.Name())
			copies = append(copies, Copy{Path: path, removedAt: time.Unix(seconds, 0), memberDir: filepath.Join(path, h.MemberDir)})
		}
	}

	snapshots, err := readDir(h.SnapshotsDir)
	for _, entry := range snapshots {
		clusterID, _, _ := strings.Cut(entry.Name(), "-")
		if entry.Type().IsRegular() && isID(clusterID) && snapshot.IsOf(clusterID, entry.Name()) {
			copies = append(copies, Copy{Path: filepath.Join(h.SnapshotsDir, entry.Name()), Snapshot: true, clusterID: clusterID})
		}
	}
	return copies, errors.Join(removedErr, err)
}

// read sets the copy's revision and cluster ID. A missing database, which a failed join leaves, counts as an empty
// database.
func (c *Copy) read() (err error) {
	if c.Snapshot {
		c.revision, err = source.Revision(c.Path)
		return err
	}
	if c.revision, err = source.Revision(filepath.Join(c.memberDir, "snap", "db")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && c.revision > 0 {
		c.clusterID, err = clusterOf(filepath.Join(c.memberDir, "wal"))
	}
	return err
}

// clusterOf reads the cluster ID from the start of a WAL file, since the database does not hold that ID.
func clusterOf(walDir string) (string, error) {
	entries, err := os.ReadDir(walDir)
	i := slices.IndexFunc(entries, func(entry os.DirEntry) bool { return strings.HasSuffix(entry.Name(), ".wal") })
	if i < 0 {
		return "", cmp.Or(err, errors.New("it has no log that names its cluster"))
	}
	file, err := os.Open(filepath.Join(walDir, entries[i].Name()))
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()

	// Each file begins with the checksum so far, and then the metadata.
	decoder, record, metadata := wal.NewDecoder(fileutil.NewFileReader(file)), &walpb.Record{}, &etcdserverpb.Metadata{}
	if err = decoder.Decode(record); err == nil {
		decoder.UpdateCRC(record.GetCrc())
		err = decoder.Decode(record)
	}
	if err != nil || record.GetType() != wal.MetadataType {
		return "", cmp.Or(err, errors.New("its log does not name its cluster"))
	}
	err = proto.Unmarshal(record.GetData(), metadata)
	return strconv.FormatUint(metadata.GetClusterID(), 16), err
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

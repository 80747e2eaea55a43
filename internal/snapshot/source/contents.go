package source

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"google.golang.org/protobuf/proto"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

var errRows = fmt.Errorf("%w, since etcd could not read some of its records", snapshot.ErrCorrupt)

// Contents are what a restore must know of a database.
type Contents struct {
	// Revision is the revision that etcd would serve. LastRow is the revision of the last row, which is lower
	// if a compaction has removed the latest rows.
	Revision, LastRow int64
	// Version is the lowest version that can read the database, if the database records it.
	Version version.Version
	// NoSpace and Corrupt are the alarms that the cluster had.
	NoSpace, Corrupt bool
	// Auth is true if etcd's authentication is enabled. Users are its users.
	Auth  bool
	Users []string
	// Members is the number of members that the cluster had.
	Members int

	// applied is the index of the last entry of the log that is in the database.
	applied uint64
	peers   []v1.Peer
}

// Revision returns the revision of a snapshot or of a member's database, which an etcd may have open. On an
// error, it returns the highest revision that it could read.
func Revision(path string) (int64, error) {
	contents, err := skim(path)
	return contents.Revision, err
}

// Members returns the member list in a data directory's database, which an etcd may have open.
// An old etcd 3.5 stores no client URLs there.
func Members(dataDir string) ([]v1.Peer, error) {
	contents, err := skim(datadir.Database(dataDir))
	return contents.peers, err
}

// Applied returns the revision of a data directory's database, and the index of the last entry of the log that the
// database holds. An etcd may have the database open.
func Applied(dataDir string) (revision int64, index uint64, err error) {
	contents, err := skim(datadir.Database(dataDir))
	return contents.Revision, contents.applied, err
}

// Peers returns the member list in the database.
func (c *Contents) Peers() []v1.Peer { return c.peers }

func skim(path string) (contents Contents, err error) {
	file, err := os.Open(path)
	if err != nil {
		return contents, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return contents, err
	}
	p, err := openPages(file, info.Size())
	if err != nil {
		return contents, err
	}
	err = contents.read(p, true)
	return contents, err
}

// read fills c from the database, and checks every page and record. With onlyLast, it reads only the last of the
// keys and of the leases.
func (c *Contents) read(p *pages, onlyLast bool) error {
	isEtcds := false
	buckets := &walk{pages: p, visit: func(bucket entry) error {
		name := string(bucket.key)
		if isEtcds = isEtcds || name == "key"; !bucket.isBucket {
			return errPages
		}
		return (&walk{pages: p, onlyLast: onlyLast && (name == "key" || name == "lease"), visit: func(row entry) error { return c.note(name, row) }}).bucket(bucket.value)
	}}
	if err := buckets.from(p.root); err != nil {
		return err
	}
	if !isEtcds {
		return errNoDatabase
	}
	return p.takeFree()
}

func (c *Contents) note(bucket string, row entry) error {
	valid := !row.isBucket // etcd has no bucket within another
	switch bucket {
	case "key":
		// Deletions, and the mark that a restore leaves, have no revision in their value.
		var pair mvccpb.KeyValue
		c.LastRow = revisionIn(row.key)
		if valid = valid && c.LastRow > 0 && proto.Unmarshal(row.value, &pair) == nil && (pair.ModRevision == c.LastRow || pair.ModRevision == 0); valid {
			c.Revision = max(c.Revision, c.LastRow)
		}
	case "alarm":
		var alarm pb.AlarmMember
		valid = valid && proto.Unmarshal(row.key, &alarm) == nil
		c.NoSpace = c.NoSpace || alarm.Alarm == pb.AlarmType_NOSPACE
		c.Corrupt = c.Corrupt || alarm.Alarm == pb.AlarmType_CORRUPT
	case "members":
		c.Members++
		c.notePeer(row.value)
	case "authUsers":
		c.Users = append(c.Users, string(row.key))
	case "auth", "cluster", "meta":
		c.noteSetting(string(row.key), row.value)
	}
	if !valid {
		return errRows
	}
	return nil
}

func (c *Contents) notePeer(row []byte) {
	var member membership.Member
	if json.Unmarshal(row, &member) != nil || len(member.PeerURLs) == 0 {
		return // a restore writes a new member list, so it needs none
	}
	peer := v1.Peer{ID: member.ID.String(), Name: member.Name, PeerURL: member.PeerURLs[0], OtherPeerURLs: strings.Join(member.PeerURLs[1:], ","), Learner: member.IsLearner}
	if len(member.ClientURLs) > 0 {
		peer.ClientURL = member.ClientURLs[0]
	}
	c.peers = append(c.peers, peer)
}

func (c *Contents) noteSetting(name string, value []byte) {
	switch name {
	case "scheduledCompactRev", "finishedCompactRev":
		c.Revision = max(c.Revision, revisionIn(value))
	case "clusterVersion", "storageVersion":
		if v := version.Of(string(value)); c.Version.Less(v) {
			c.Version = v
		}
	case "consistent_index":
		if len(value) == 8 {
			c.applied = binary.BigEndian.Uint64(value)
		}
	case "authEnabled":
		c.Auth = string(value) == "\x01"
	}
}

// revisionIn decodes a revision. It returns 0 if the bytes are not a revision, or if no cluster could have
// reached the revision.
func revisionIn(encoded []byte) int64 {
	if len(encoded) < 17 || encoded[8] != '_' || encoded[0] != 0 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(encoded))
}

// CheckVersion returns why a version of etcd cannot start from the database, or nil. etcd itself silently
// accepts a database that is two minor versions older, and 3.5 also accepts a newer database.
func (c *Contents) CheckVersion(etcdVersion string) error {
	switch taken, runs := c.Version, version.Of(etcdVersion); {
	case !taken.Known():
		return nil
	case runs.Minor < taken.Minor:
		return fmt.Errorf("the snapshot was taken by etcd %s, which is newer than %s; restore it with etcd %[1]s", taken.Series(), runs)
	case runs.Minor > taken.Minor+1:
		return fmt.Errorf("the snapshot was taken by etcd %s, more than one minor version before %s; restore it with etcd %[1]s, and then upgrade", taken.Series(), runs)
	default:
		return nil
	}
}

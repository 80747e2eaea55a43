package cluster

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// EndpointStatus is the result of probing one etcd.
type EndpointStatus struct {
	// Error, such as "does not answer", is set if the probe got no status. It completes a sentence
	// that begins with the member's name.
	Error string
	// TLSFailure means that Error is about certificates, and says nothing of the member's health.
	TLSFailure bool
	// AuthError names the user that etcd's authentication rejects, and the role that the user needs.
	// Some versions of etcd still return their status to such a user.
	AuthError string

	ClusterID, MemberID string
	Learner             bool
	// HasQuorum means that the member completed a linearizable read, and so that Members is current.
	HasQuorum bool
	// ReadError says why the linearizable read failed, if etcd gave a cause.
	ReadError string
	// Members is the member's own member list. A learner returns none.
	Members []v1.Peer

	Leader             string
	Term               uint64
	Committed, Applied uint64
	// Revision is the key-value revision. If HasQuorum is true, it was read after the linearizable read.
	Revision int64
	// DBSize is the size of the database's file, and DBSizeInUse is the part of the file that holds data.
	DBSize, DBSizeInUse int64
	Alarms              []Alarm
	// Compacted is the latest compaction that the member has confirmed as finished to this controller, during NOSPACE.
	Compacted int64

	Version, ClusterVersion, StorageVersion version.Version
	// DowngradeTo is known only while a downgrade is enabled.
	DowngradeTo version.Version
}

// Rejected reports whether an etcd is there, but rejects the probe's certificate or user.
// That etcd may be healthy, and may be voting.
func (s EndpointStatus) Rejected() bool {
	return s.TLSFailure || (s.Error != "" && s.AuthError != "")
}

// Lists reports whether the member list has a member with this ID.
func (s *EndpointStatus) Lists(id string) bool {
	return slices.ContainsFunc(s.Members, func(listed v1.Peer) bool { return listed.ID == id })
}

// The kinds of alarm.
const (
	AlarmNoSpace = "NOSPACE"
	AlarmCorrupt = "CORRUPT"
)

// Alarm is an alarm that etcd has raised.
type Alarm struct{ Kind, MemberID string }

// CallTimeout is how long a Call may take.
const CallTimeout = 3 * time.Second

// Call is a request to etcd that changes the cluster. Repeating a call is harmless.
type Call struct {
	Action v1.Action
	// Via is the client URL of the member that gets the request.
	Via string
	// MemberID is the member to promote, to remove or to make the leader.
	MemberID string
	// PeerURL is the address of the learner to add.
	PeerURL string
	// Series is the minor version to downgrade to, such as 3.6.
	Series string
	// Alarms are the alarms to disarm.
	Alarms []Alarm
	// Revision is the revision to compact to, and Await has the client URLs of the members that are to confirm that.
	Revision int64
	Await    []string
}

// SmallDatabase is the size, in bytes, up to which etcd's own hash is too quick for clients to notice.
const SmallDatabase = 32 << 20

// Hash is a member's hash of its keys and values. Two hashes are comparable only if their
// Revision and Compaction are equal.
type Hash struct {
	Revision, Compaction int64
	Sum                  uint32
}

// Hashing is a request to hash the data of some voters at one revision.
type Hashing struct {
	ClientURLs []string
	// Size is the size of the largest database, in bytes.
	Size int64
	// InPages reads the keys as any client would. Otherwise each voter in turn runs etcd's own
	// hash, and applies no write while it does.
	InPages bool
}

// Hashes is the result of a Hashing.
type Hashes struct {
	// Asked are the request's client URLs.
	Asked    []string
	Revision int64
	// Sums holds each voter's hash, by client URL. It is empty if Failed is set.
	Sums map[string]uint32
	// Failed is the client URL of a voter that returned no hash, and Error is its error.
	Failed, Error string
}

// Usage is what filled a member's database when it was measured.
type Usage struct {
	// Bytes is the size of the file. CurrentBytes is the size of the current keys and values.
	Bytes, CurrentBytes int64
	// StoredBytes estimates the size of a defragmented file that holds only the current keys.
	StoredBytes int64
	// The history reached from the revision Compacted to Revision.
	Compacted, Revision int64
	// At is when the measurement ended.
	At time.Time
	// Largest are the largest prefixes, in order.
	Largest []PrefixUsage
}

// PrefixUsage is the size of the current keys and values under a printable prefix.
type PrefixUsage struct {
	Prefix string
	Bytes  int64
}

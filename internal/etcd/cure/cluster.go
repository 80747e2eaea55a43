// Package cure ends the alarm NOSPACE on a control plane, where the alarm keeps the controller from acting. It
// compacts, defragments and disarms through etcd's own API, and raises the quota through the nodes' agents.
//
// Next and NextRaise make every decision, with no I/O and no clock. Driver and Raise carry the decisions out.
package cure

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const mebibyte = 1 << 20

// Cluster is one observation of etcd and of its members' agents.
type Cluster struct {
	// ID is empty if no member confirms a quorum. Nothing else is known then.
	ID, Leader string
	Members    []Member
	Alarms     []cluster.Alarm
	// The cluster has the revisions from Oldest to Revision. Oldest is known only during NOSPACE.
	Oldest, Revision int64
}

// Member is one observation of a member.
type Member struct {
	v1.Peer
	// Serves means that the member answers, and follows the leader. Otherwise its sizes and its quota are unknown.
	Serves bool
	// Frozen means that the member accepts connections and answers nothing, as during a defragmentation.
	Frozen bool
	// Size is the size of the database's file, and InUse is the part of the file that holds data.
	Size, InUse, Quota int64
	// Streaming means that the member is sending or receiving a snapshot.
	Streaming bool
	// Agent is nil if no agent answers for the member.
	Agent *Agent
}

// Agent is what an agent says of its node. Agents of different releases send it to each other.
type Agent struct {
	MemberID string `json:"memberID"`
	// Managed is false once the cluster is released.
	Managed bool `json:"managed"`
	NoCure  bool `json:"noCure,omitempty"`
	// Fault says why the agent cannot restart its member.
	Fault string `json:"fault,omitempty"`

	// Restarting means that the member is about to stop, or is not back yet. Busy lasts until the whole step has ended.
	Restarting bool `json:"restarting,omitempty"`
	Busy       bool `json:"busy,omitempty"`
	// HeldBy is the holder who alone may have the member restarted.
	HeldBy string `json:"heldBy,omitempty"`
	// Answer is the answer to the latest order.
	Answer Answer `json:"answer,omitzero"`

	// Quota is the quota in the member's manifest.
	Quota int64 `json:"quota"`
	// KeepsHistory means that the manifest turns compaction off explicitly.
	KeepsHistory bool `json:"keepsHistory,omitempty"`
	// KilledAfter is how long the member may be frozen before the kubelet kills it. It is zero with no liveness probe.
	KilledAfter time.Duration `json:"killedAfter,omitempty"`
	// Room is the free space on the member's disk, less what etcd's log needs.
	Room int64 `json:"room"`
	// Uploaded is the last revision that a backup worker on the node has put in the bucket, or zero.
	Uploaded int64 `json:"uploaded,omitempty"`
}

// Request is a call to an agent. The empty request only asks for the agent's description.
type Request struct {
	// Holder asks the agent to restart its member for nobody else, for HoldLasts. Release ends that hold.
	Holder  string `json:"holder,omitempty"`
	Release bool   `json:"release,omitempty"`
	// Order is carried out only for the holder, and at most once.
	Order *Order `json:"order,omitempty"`
}

// HoldLasts is how long a hold outlives its holder's last request.
const HoldLasts = 20 * time.Second

// Order asks an agent to restart its member.
type Order struct {
	ID        string `json:"id"`
	ClusterID string `json:"clusterID"`
	MemberID  string `json:"memberID"`
	// Quota is the member's new quota, or zero.
	Quota int64 `json:"quota,omitempty"`
	// The other fields mean the same as in an instruction.
	Defragment     *v1.Defragment `json:"defragment,omitempty"`
	Peers          []v1.Peer      `json:"peers,omitempty"`
	RequiredVoters int32          `json:"requiredVoters,omitempty"`
	RelayTo        []string       `json:"relayTo,omitempty"`
}

// Answer says that an agent has begun or refused an order.
type Answer struct {
	ID string `json:"id"`
	// Failure says why the order was refused or has failed.
	Failure string `json:"failure,omitempty"`
	// Refused means that the member was not stopped.
	Refused bool `json:"refused,omitempty"`
}

func (m Member) String() string { return cmp.Or(m.Name, m.ID) }

func (c Cluster) alarms(kind string) []cluster.Alarm {
	return slices.DeleteFunc(slices.Clone(c.Alarms), func(alarm cluster.Alarm) bool { return alarm.Kind != kind })
}

func (c Cluster) where(holds func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m Member) bool { return !holds(m) })
}

func (c Cluster) find(holds func(Member) bool) (m Member, found bool) {
	if i := slices.IndexFunc(c.Members, holds); i >= 0 {
		return c.Members[i], true
	}
	return m, false
}

func (c Cluster) anyAgent(holds func(*Agent) bool) bool {
	_, found := c.find(func(m Member) bool { return m.Agent != nil && holds(m.Agent) })
	return found
}

// serving returns the members that serve, with the leader last.
func (c Cluster) serving() []Member {
	return slices.Concat(
		c.where(func(m Member) bool { return m.Serves && m.ID != c.Leader }), c.where(func(m Member) bool { return m.Serves && m.ID == c.Leader }))
}

func (c Cluster) voters() int { return len(c.where(func(m Member) bool { return !m.Learner })) }

// othersServing returns the other voters that serve, with the leader first.
func (c Cluster) othersServing(m Member) []Member {
	others := slices.DeleteFunc(c.serving(), func(other Member) bool { return other.Learner || other.ID == m.ID })
	slices.Reverse(others)
	return others
}

// canSpare reports whether the other voters keep the quorum if the member stops.
func (c Cluster) canSpare(m Member) bool { return len(c.othersServing(m)) > c.voters()/2 }

// restartOrder returns an order to restart the member. Its agent asks the other voters again just before the stop.
func (c Cluster) restartOrder(m Member) Order {
	order := Order{ClusterID: c.ID, MemberID: m.ID, RequiredVoters: int32(min(c.voters()/2+1, len(c.othersServing(m))))}
	for _, other := range c.where(func(other Member) bool { return other.ID != m.ID }) {
		order.Peers = append(order.Peers, other.Peer)
	}
	if c.canSpare(m) {
		for _, other := range c.othersServing(m) {
			order.RelayTo = append(order.RelayTo, other.ClientURL)
		}
	}
	return order
}

// sizes returns the largest file, the least that a voter has in use, and the smallest quota. All members hold the
// same keys, so whatever another member has in use beyond that is lost in half-empty pages, or held by a stream.
func (c Cluster) sizes() (size, inUse, quota int64) {
	inUse, quota = math.MaxInt64, math.MaxInt64
	for _, m := range c.serving() {
		// A learner may not have all the keys yet.
		if size, quota = max(size, m.Size), min(quota, m.Quota); !m.Learner {
			inUse = min(inUse, m.InUse)
		}
	}
	return size, inUse, quota
}

// Fits reports whether a database of this size leaves enough of the quota for the alarm to stay away. That is a
// twentieth, and more than etcd's largest request.
func Fits(size, quota int64) bool { return size <= quota-max(quota/20, 2*mebibyte) }

// isRoomy reports whether a third of the quota is free, which is what the cure aims for.
func isRoomy(size, quota int64) bool { return size <= quota/3*2 }

// Command returns the command that doubles the quota until a database of this size has room.
func Command(size, quota int64) string {
	larger := (min(quota, math.MaxInt64/8)*2 + mebibyte - 1) / mebibyte * mebibyte
	for larger = max(larger, 16*mebibyte); !isRoomy(size, larger); {
		larger *= 2
	}
	return "etcdplan quota " + strings.ReplaceAll(Size(larger), " ", "")
}

// Size writes a size in GiB if that is exact, and otherwise in whole MiB.
func Size(bytes int64) string {
	if bytes > 0 && bytes%(1<<30) == 0 {
		return fmt.Sprintf("%d GiB", bytes>>30)
	}
	return fmt.Sprintf("%d MiB", max(bytes+mebibyte/2, 0)/mebibyte)
}

func names(members []Member) string {
	var all []string
	for _, m := range members {
		all = append(all, m.String())
	}
	return strings.Join(all, ", ")
}

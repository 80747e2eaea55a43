package agent

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// heardEvery is how exact a caller's time is kept, so that nodes.json does not change at rest.
	heardEvery = 24 * time.Hour
	// forgetAfter is how long a node with no member stays known after its last call.
	forgetAfter = 7 * heardEvery
)

// node is a control-plane node, as the other nodes call it.
type node struct {
	Name string `json:"name"`
	// Address is the host of its member's peer URL. It has no port.
	Address string `json:"address"`
}

func nodeOf(member v1.Peer) node {
	return node{Name: cmp.Or(member.Name, hostOf(member.PeerURL)), Address: hostOf(member.PeerURL)}
}

func hostOf(text string) string {
	parsed, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// distinct returns the first node of each address.
func distinct(nodes []node) (first []node) {
	for _, n := range nodes {
		if n.Address != "" && !slices.ContainsFunc(first, func(earlier node) bool { return earlier.Address == n.Address }) {
			first = append(first, n)
		}
	}
	return first
}

func nodesOf(members []v1.Peer) (nodes []node) {
	for _, member := range members {
		nodes = append(nodes, nodeOf(member))
	}
	return nodes
}

// roster is what the node last knew of its control plane, in nodes.json.
type roster struct {
	// ClusterID is the cluster of the node's member, or of the members that its API server uses.
	ClusterID string `json:"clusterID,omitempty"`
	// Members are that cluster's members, this node's included, as a quorum last confirmed them.
	Members []v1.Peer `json:"members,omitempty"`
	// Callers are the nodes that have called this node, and have no member. Each may run an API server.
	Callers []caller `json:"callers,omitempty"`
}

type caller struct {
	node
	HeardAt time.Time `json:"heardAt"`
}

func (o Options) rosterPath() string { return filepath.Join(o.StateDir, "nodes.json") }

// loadRoster returns an empty roster if the file is missing or damaged. It fills again by itself.
func (o Options) loadRoster() roster {
	stored, _ := readJSON[roster](o.rosterPath())
	return *cmp.Or(stored, &roster{})
}

func (o Options) changeRoster(change func(*roster)) error {
	return o.changeRecords(func() error {
		known := o.loadRoster()
		change(&known)
		return writeJSON(o.rosterPath(), known)
	})
}

func (r roster) hasMemberAt(address string) bool {
	return slices.ContainsFunc(r.Members, func(member v1.Peer) bool { return hostOf(member.PeerURL) == address })
}

// noteMembers records the member list that a quorum has just confirmed.
func (a *agent) noteMembers(observed *observation) {
	answer := observed.etcdStatus
	if !answer.HasQuorum || observed.etcd == nil {
		return
	}
	members := slices.SortedFunc(slices.Values(answer.Members), func(x, y v1.Peer) int { return cmp.Compare(x.ID, y.ID) })
	isGone := func(c caller) bool { return time.Since(c.HeardAt) > forgetAfter }
	if known := a.loadRoster(); known.ClusterID == answer.ClusterID && slices.Equal(known.Members, members) && !slices.ContainsFunc(known.Callers, isGone) {
		return
	}
	observed.addFault(a.changeRoster(func(known *roster) {
		known.ClusterID, known.Members = answer.ClusterID, members
		known.Callers = slices.DeleteFunc(known.Callers, func(c caller) bool { return isGone(c) || known.hasMemberAt(c.Address) })
	}))
}

// noteCaller records a node that has called.
func (o Options) noteCaller(from node) error {
	known := o.loadRoster()
	isRecent := func(c caller) bool { return c.node == from && time.Since(c.HeardAt) < heardEvery }
	if from.Address == "" || known.hasMemberAt(from.Address) || slices.ContainsFunc(known.Callers, isRecent) {
		return nil
	}
	return o.changeRoster(func(known *roster) {
		known.Callers = slices.DeleteFunc(known.Callers, func(c caller) bool { return c.Address == from.Address })
		known.Callers = append(known.Callers, caller{from, time.Now()})
	})
}

// otherNodes returns every other node that this node knows of: the members' nodes first, then the nodes with no
// member, and then the nodes of replaced clusters. loadRoster tells which of them have a member.
func (a *agent) otherNodes() []node {
	known := a.loadRoster()
	nodes := nodesOf(known.Members)
	for _, c := range known.Callers {
		nodes = append(nodes, c.node)
	}
	if latest := a.loadEpoch(); latest != nil {
		nodes = slices.Concat(nodes, nodesOf(latest.Members), latest.Former)
	}
	// A journal from before nodes.json knows only the client URLs.
	for _, clientURL := range a.journal.ClientURLs {
		if len(known.Members) == 0 {
			nodes = append(nodes, node{Name: hostOf(clientURL), Address: hostOf(clientURL)})
		}
	}
	own := a.ownAddress()
	return slices.DeleteFunc(distinct(nodes), func(n node) bool { return n.Address == own })
}

// ownAddress returns the address at which other nodes call this node. etcd's peer certificate names it.
func (a *agent) ownAddress() string {
	observed := &observation{directory: a.readManifestsOrStopped()}
	if observed.etcd != nil {
		if host := hostOf(observed.etcd.FirstURL("initial-advertise-peer-urls")); host != "" {
			return host
		}
	}
	return a.address(observed)
}

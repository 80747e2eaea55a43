package runner

import (
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// InitialCluster returns etcd's --initial-cluster for a member and its peers. It names the peers by ID, because
// every peer has a unique ID. etcd matches each peer by the whole list of its URLs.
func InitialCluster(name, peerURL string, peers []v1.Peer) string {
	entries := []string{name + "=" + peerURL}
	for _, peer := range peers {
		for _, url := range peer.PeerURLs() {
			entries = append(entries, peer.ID+"="+url)
		}
	}
	return strings.Join(entries, ",")
}

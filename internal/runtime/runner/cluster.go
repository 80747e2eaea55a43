package runner

import (
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// InitialCluster is etcd's --initial-cluster for a member and its peers. It names the peers by
// ID, which each has, and no two share. etcd matches them by the whole list of their URLs.
func InitialCluster(name, peerURL string, peers []v1.Peer) string {
	entries := []string{name + "=" + peerURL}
	for _, peer := range peers {
		for _, url := range peer.PeerURLs() {
			entries = append(entries, peer.ID+"="+url)
		}
	}
	return strings.Join(entries, ",")
}

package agent

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	// attemptsSearched is how many attempts above and below its own a host tries, to find the attempt that
	// produced a token or a cluster ID.
	attemptsSearched = 1000
	askPeerWithin    = 2 * time.Second
	// saltMark separates the derived part of a token from its random part.
	saltMark = "_"
)

// memberAt returns the member as the given attempt would restore it. The token is derived, so that hosts with
// the same snapshot, peers and attempt agree on it.
func (r *recovery) memberAt(attempt int) restore.Member {
	member := r.Member
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", r.Database.Digest, member.Cluster(), attempt))
	member.Token, member.Lead = fmt.Sprintf("restored-%x", sum[:12]), int64(attempt-1)*restore.RevisionBump
	return member
}

// salted returns the token with which to restore, given the derived token and that of the host's data. A restore that
// has begun keeps its token. A new restore with no other peer gets a random part: a wiped machine would otherwise
// repeat the ID of a cluster that it has restored before, and could not fence that cluster's nodes.
func (r *recovery) salted(derived, holds string) string {
	switch {
	case unsalted(holds) == derived:
		return holds
	case r.unfinished != nil && unsalted(r.unfinished.Token) == derived:
		return r.unfinished.Token
	case len(r.Member.Peers) > 1:
		return derived
	default:
		return derived + saltMark + strings.ToLower(rand.Text()[:12])
	}
}

// unsalted returns the derived part of a token.
func unsalted(token string) string {
	derived, _, _ := strings.Cut(token, saltMark)
	return derived
}

// attemptPassing returns the lowest attempt that starts above a revision which clients may have seen.
//
// Former members differ by a few writes, and restores differ by whole bumps. So rounding to the nearest bump
// gives every host the same answer, and leaves half a bump for writes that no host has seen.
func (r *recovery) attemptPassing(served int64) int {
	return 1 + int(max(served-r.Database.Revision+restore.RevisionBump/2, 0)/restore.RevisionBump)
}

// chooseAttempt decides how many revision bumps above the snapshot the new cluster starts. A host finishes an
// attempt that it has begun, and follows a peer that needed a higher attempt. running has the cluster ID of each peer.
// served is the highest revision that the nodes have any trace of.
func (r *recovery) chooseAttempt(running map[string]string, served int64) error {
	backedUp := maps.Clone(r.backedUp)
	lowest := func() int { return r.attemptPassing(slices.Max(append(slices.Collect(maps.Values(backedUp)), served))) }
	near := lowest()
	find := func(matches func(restore.Member) bool) int {
		for attempt := near + attemptsSearched; attempt > max(near-attemptsSearched, 0); attempt-- {
			if matches(r.memberAt(attempt)) {
				return attempt
			}
		}
		return 0
	}
	holds := restore.Origin(r.DataDir)
	begun := find(func(m restore.Member) bool {
		return m.Token == unsalted(holds) || (r.unfinished != nil && m.Token == unsalted(r.unfinished.Token))
	})
	peers, highest := map[string]int{}, 0
	for name, clusterID := range running {
		peers[name] = find(func(m restore.Member) bool { return m.ClusterID() == clusterID })
		highest = max(highest, peers[name])
		if peers[name] > 0 {
			// The peers that were restored first may have been backed up already. This host is to join them.
			delete(backedUp, clusterID)
		}
	}
	least := lowest()

	attempt := r.Recovery.Attempt
	_, neverVoted := os.Stat(r.restoreDir(r.memberAt(least - 1).Token))
	switch {
	case attempt > 0:
	case begun > 0:
		attempt = max(begun, highest)
	case neverVoted == nil && len(r.Member.Peers) > 1 && highest < least:
		// This host has lost the data of its last restore. The peers may still run that cluster, and would see nothing
		// to do.
		attempt = least - 1
	default:
		attempt = max(least, highest)
	}
	r.Member, r.Recovered.Attempt = r.memberAt(attempt), attempt
	r.Member.Token = r.salted(r.Member.Token, holds)
	r.Behind = slices.DeleteFunc(slices.Sorted(maps.Keys(peers)), func(name string) bool { return peers[name] == 0 || peers[name] >= attempt })

	_, neverVoted = os.Stat(r.restoreDir(r.Member.Token))
	switch {
	case holds == r.Member.Token:
		return nil
	case neverVoted == nil:
		return fmt.Errorf("this node was restored from the same snapshot with the same peers before, and would vote under the same ID; run the command with --attempt %d on every node", max(least, attempt+1))
	case attempt < least && attempt != begun:
		return fmt.Errorf("attempt %d would start below revisions that this node or the backups have seen; run the command with --attempt %d on every node", attempt, least)
	default:
		return nil
	}
}

// highestRevision returns the highest etcd revision that the host has any trace of, even if its data is lost.
func (a *agent) highestRevision() int64 {
	note, _ := a.loadRestoreNote() // a restore reports a damaged note
	highest := max(a.journal.Sequence, a.journal.RestoredSequence, note.served())
	// A node may have served a new cluster's clients before it had a member. A founder is yet to restore that cluster.
	if latest := a.loadEpoch(); latest != nil && memberAt(latest.Founders, a.ownAddress()).Name == "" {
		highest = max(highest, latest.FirstRevision)
	}
	// The pattern matches the member's database and the databases in backup directories.
	databases, _ := fs.Glob(os.DirFS(a.DataDir), "*/snap/db") // only a bad pattern fails
	for _, database := range databases {
		revision, _ := source.Revision(filepath.Join(a.DataDir, database)) // damage may be why it is restored
		highest = max(highest, revision)
	}
	return highest
}

// peersClusters returns the cluster ID that each other host's etcd reports, by name. etcd reports it even
// without a quorum.
func (r *recovery) peersClusters(ctx context.Context) map[string]string {
	// If the certificates cannot be loaded, only peers without TLS answer.
	credentials, _ := pki.LoadClientTLS(r.pkiPath("ca.crt"), r.pkiPath("peer.crt"), r.pkiPath("peer.key"))
	client := http.Client{Timeout: askPeerWithin, Transport: &http.Transport{TLSClientConfig: credentials, DisableKeepAlives: true}}
	clusters := map[string]string{}
	for name, peerURL := range r.Member.Peers {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
		if err != nil || name == r.Member.Name {
			continue
		}
		if response, err := client.Do(request); err == nil {
			clusters[name] = response.Header.Get("X-Etcd-Cluster-ID")
			_ = response.Body.Close()
		}
	}
	return clusters
}

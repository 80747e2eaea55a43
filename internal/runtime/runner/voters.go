package runner

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// LastCheck begins each error of OtherVotersAnswer.
const LastCheck = "just before the stop"

// Observer asks members about themselves.
type Observer interface {
	Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus
}

// OtherVotersAnswer repeats the Quorum gate just before a member is stopped, since an instruction can arrive late.
// A member may vote while it is silent, as during a defragmentation. So a silent member is exempt from the check
// only if the other voters that answer are a quorum without it, or if they confirm no quorum at all.
func OtherVotersAnswer(ctx context.Context, etcd Observer, in *v1.Instruction, ownURL string) error {
	voters := slices.DeleteFunc(slices.Clone(in.Peers), func(peer v1.Peer) bool { return peer.Learner || peer.ClientURL == "" })
	clientURLs := []string{ownURL}
	for _, peer := range voters {
		clientURLs = append(clientURLs, peer.ClientURL)
	}
	statuses := etcd.Observe(ctx, clientURLs)

	answering, quorum, heard, rejecting := 0, 0, false, false
	for _, peer := range voters {
		status := statuses[peer.ClientURL]
		heard, rejecting = heard || status.Error == "", rejecting || status.Rejected()
		listsThisMember := slices.ContainsFunc(status.Members, func(listed v1.Peer) bool { return listed.ID == in.MemberID })
		if status.HasQuorum && status.ClusterID == in.ClusterID && status.MemberID == peer.ID && listsThisMember {
			answering, quorum = answering+1, max(quorum, quorumOf(status.Members))
		}
	}

	tally := fmt.Sprintf("%s, %d of the other voting members answered", LastCheck, answering)
	switch own := statuses[ownURL]; {
	case answering >= int(in.RequiredVoters):
		return nil
	case own.Error == "":
		return fmt.Errorf("%s, and %d must%s", tally, in.RequiredVoters, rejections(voters, statuses))
	case own.Rejected():
		return fmt.Errorf("%s, and %d must; this member %s", tally, in.RequiredVoters, own.Error)
	case answering < quorum:
		return fmt.Errorf("%s, too few for the quorum that etcd confirms, so this silent member may still be voting", tally)
	case rejecting && !heard:
		return fmt.Errorf("%s, so this silent member may still be voting%s", tally, rejections(voters, statuses))
	default:
		return nil
	}
}

func quorumOf(members []v1.Peer) int {
	return len(slices.DeleteFunc(slices.Clone(members), func(peer v1.Peer) bool { return peer.Learner }))/2 + 1
}

// rejections returns a clause for each voter that rejects the runner's connection, to append to a message.
func rejections(voters []v1.Peer, statuses map[string]cluster.EndpointStatus) (text string) {
	for _, peer := range voters {
		if status := statuses[peer.ClientURL]; status.Rejected() {
			text += fmt.Sprintf("; %s %s", cmp.Or(peer.Name, peer.ID), status.Error)
		}
	}
	return text
}

package runner

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Observer asks members about themselves.
type Observer interface {
	Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus
}

// OtherVotersAnswer repeats the Quorum gate at the last moment, since an instruction can be
// late. A member may vote while it is silent, as during a defragmentation. So a silent one is
// spared the check only if the others that answer are a quorum without it, or confirm none.
func OtherVotersAnswer(ctx context.Context, etcd Observer, in *v1.Instruction, ownURL string) error {
	voters := slices.DeleteFunc(slices.Clone(in.Peers), func(peer v1.Peer) bool { return peer.Learner || peer.ClientURL == "" })
	clientURLs := []string{ownURL}
	for _, peer := range voters {
		clientURLs = append(clientURLs, peer.ClientURL)
	}
	answers := etcd.Observe(ctx, clientURLs)

	answering, quorum, heard, refusing := 0, 0, false, false
	for _, peer := range voters {
		answer := answers[peer.ClientURL]
		heard, refusing = heard || answer.Error == "", refusing || answer.Rejected()
		knowsUs := slices.ContainsFunc(answer.Members, func(listed v1.Peer) bool { return listed.ID == in.MemberID })
		if answer.HasQuorum && answer.ClusterID == in.ClusterID && answer.MemberID == peer.ID && knowsUs {
			answering, quorum = answering+1, max(quorum, quorumOf(answer.Members))
		}
	}

	tally := fmt.Sprintf("just before the stop, %d of the other voters answered", answering)
	switch own := answers[ownURL]; {
	case answering >= int(in.RequiredVoters):
		return nil
	case own.Error == "":
		return fmt.Errorf("%s, and %d must%s", tally, in.RequiredVoters, refusals(voters, answers))
	case own.Rejected():
		return fmt.Errorf("%s, and %d must; this member %s", tally, in.RequiredVoters, own.Error)
	case answering < quorum:
		return fmt.Errorf("%s, too few for the quorum that etcd confirms, so this silent member may still be voting", tally)
	case refusing && !heard:
		return fmt.Errorf("%s, so this silent member may still be voting%s", tally, refusals(voters, answers))
	default:
		return nil
	}
}

func quorumOf(members []v1.Peer) int {
	return len(slices.DeleteFunc(slices.Clone(members), func(peer v1.Peer) bool { return peer.Learner }))/2 + 1
}

// refusals continues a sentence with each voter that refuses us.
func refusals(voters []v1.Peer, answers map[string]cluster.EndpointStatus) (text string) {
	for _, peer := range voters {
		if answer := answers[peer.ClientURL]; answer.Rejected() {
			text += fmt.Sprintf("; %s %s", cmp.Or(peer.Name, peer.ID), answer.Error)
		}
	}
	return text
}

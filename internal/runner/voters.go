package runner

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// Observer asks members about themselves.
type Observer interface {
	Observe(ctx context.Context, clientURLs []string) map[string]planner.Answer
}

// OtherVotersAnswer repeats the Quorum gate at the last moment, since an instruction can be
// late. Stopping an etcd that is silent anyway costs no vote.
func OtherVotersAnswer(ctx context.Context, etcd Observer, in *v1.Instruction, ownURL string) error {
	voters := slices.DeleteFunc(slices.Clone(in.Peers), func(peer v1.Peer) bool { return peer.Learner || peer.ClientURL == "" })
	clientURLs := []string{ownURL}
	for _, peer := range voters {
		clientURLs = append(clientURLs, peer.ClientURL)
	}
	answers := etcd.Observe(ctx, clientURLs)

	answering := 0
	for _, peer := range voters {
		answer := answers[peer.ClientURL]
		knowsUs := slices.ContainsFunc(answer.Members, func(listed v1.Peer) bool { return listed.ID == in.MemberID })
		if answer.Quorate && answer.ClusterID == in.ClusterID && answer.MemberID == peer.ID && knowsUs {
			answering++
		}
	}
	// A failed handshake says nothing of the member, which may well be voting.
	if own := answers[ownURL]; answering < int(in.RequiredVoters) && (own.Silence == "" || own.TLSFailure) {
		return fmt.Errorf("just before the stop, %d of the other voters answered, and %d must", answering, in.RequiredVoters)
	}
	return nil
}

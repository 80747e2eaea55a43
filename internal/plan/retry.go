package plan

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// ChangedSince reports whether a person has edited the spec, or has requested a reconcile, since an earlier attempt.
func (p Plan) ChangedSince(earlier v1.Attempt) bool {
	return p.Attempt.Spec != earlier.Spec || p.RequestedSince(earlier.RequestedAt)
}

// RequestedSince reports whether a person has requested a reconcile since the annotation had this
// value. An annotation that has only vanished, as when the plan is created again, is no request.
func (p Plan) RequestedSince(requestedAt string) bool {
	return p.Attempt.RequestedAt != "" && p.Attempt.RequestedAt != requestedAt
}

// RolloutDigest identifies a rollout that starts from a version: what the members run on the way,
// and how long each member has to become healthy. Changing any other field does not retry a failed rollout.
func (p Plan) RolloutDigest(from string) string {
	parts := []any{p.declaredRevision, p.MemberTimeout, p.Released}
	if start := version.Of(from); start.Supported() && p.Version.Supported() {
		for _, hop := range p.Path(start) {
			parts = append(parts, hop.String(), p.Config(hop).Image)
		}
	}
	return Digest(append(parts, p.certificateGoal()...))
}

// Goal identifies what the plan's steps lead to. Fields that only time the steps, such as suspend, are no part of it.
func (p Plan) Goal() string {
	order := ""
	if p.Order != nil {
		order = p.Order.Digest
	}
	return Digest(append([]any{p.declaredRevision, p.Members, p.Replace, order, p.Released, p.Stopped, p.AllMembers, p.NodeSelector}, p.certificateGoal()...))
}

package plan

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Order is a plan's spec.recovery.
type Order struct {
	// ClusterID is spelled as etcd spells it, with no leading zeros.
	ClusterID string
	From      v1.RecoverySource
	// Time and Revision choose a point in the backups. Both are zero for the newest point.
	Time     time.Time
	Revision int64
	Stopped  []string
	Attempt  int32
	// Digest identifies the order. Another spelling of the same order has the same digest.
	Digest string
}

// GoesBack reports whether the order names a point in the past. Only such an order may replace a cluster that has a quorum.
func (o *Order) GoesBack() bool { return !o.Time.IsZero() || o.Revision != 0 }

// parseOrder reads spec.recovery.
func (p *Plan) parseOrder(spec v1.RecoveryOrder) {
	spec.ClusterID, spec.Stopped = strings.TrimLeft(spec.ClusterID, "0"), slices.Compact(slices.Sorted(slices.Values(spec.Stopped)))
	order := &Order{ClusterID: spec.ClusterID, From: spec.From, Revision: spec.Revision, Stopped: spec.Stopped, Attempt: spec.Attempt}
	if order.ClusterID == "" {
		p.orderErrors = Invalid("spec.recovery.clusterID", "is no cluster's ID; copy the ID from status.clusterID")
	}
	// The zero time would mean the newest point.
	if moment, err := time.Parse(time.RFC3339, spec.Time); err == nil && !moment.IsZero() {
		order.Time, spec.Time = moment.UTC(), moment.UTC().Format(time.RFC3339Nano)
	} else if spec.Time != "" {
		p.orderErrors = append(p.orderErrors, Invalid("spec.recovery.time", "must be a time in RFC 3339, such as 2027-01-09T02:04:00Z")...)
	}
	order.Digest, p.Order = Digest(spec), order
}

// OrderErrors checks spec.recovery. These errors refuse the order, and leave the rest of the plan in force.
func (p Plan) OrderErrors() field.ErrorList { return p.orderErrors }

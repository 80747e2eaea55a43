package plan

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// OrderPatience is how long an order may wait for the controller, and then at a pending gate. An order is for now.
const OrderPatience = 15 * time.Minute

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
	// GivenAt is the latest time at which the order can have been written. It is zero if that is not known.
	GivenAt time.Time
}

// GoesBack reports whether the order names a point in the past. Only such an order may replace a cluster that has a quorum.
func (o *Order) GoesBack() bool { return !o.Time.IsZero() || o.Revision != 0 }

// parseOrder reads spec.recovery.
func (p *Plan) parseOrder(spec v1.RecoveryOrder, managers []metav1.ManagedFieldsEntry) {
	spec.ClusterID, spec.Stopped = strings.TrimLeft(spec.ClusterID, "0"), slices.Compact(slices.Sorted(slices.Values(spec.Stopped)))
	order := &Order{ClusterID: spec.ClusterID, From: spec.From, Revision: spec.Revision, Stopped: spec.Stopped, Attempt: spec.Attempt, GivenAt: givenAt(managers)}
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

// givenAt returns the latest write by a field manager that owns a part of spec.recovery. The API server keeps one
// time for all the fields of a manager, so the order may be older.
func givenAt(managers []metav1.ManagedFieldsEntry) (latest time.Time) {
	for _, entry := range managers {
		var fields struct {
			Spec map[string]any `json:"f:spec"`
		}
		owns := entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec["f:recovery"] != nil
		if owns && entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return latest
}

// OrderErrors checks spec.recovery. These errors refuse the order, and leave the rest of the plan in force.
func (p Plan) OrderErrors() field.ErrorList { return p.orderErrors }

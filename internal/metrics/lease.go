package metrics

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

const (
	// Lease is held by the one manager that has series, under its pod's name and a suffix after "_".
	Lease = "etcdplan-manager"

	// confirmedAnnotation maps the start of each plan's UID to when its status was last confirmed,
	// in Unix seconds. It travels with the Lease's renewals, and so costs no write.
	confirmedAnnotation = "etcdplan.dev/reports-confirmed"
	// inheritedFor is how long an entry outlasts its manager, or its plan.
	inheritedFor = time.Hour
)

// shortUID keeps the Lease small, and the names of plans out of it.
func shortUID(uid types.UID) string { return string(uid[:min(len(uid), 8)]) }

func confirmations(lease *coordinationv1.Lease) map[string]int64 {
	var times map[string]int64
	if err := json.Unmarshal([]byte(lease.Annotations[confirmedAnnotation]), &times); err != nil || times == nil {
		return map[string]int64{}
	}
	return times
}

// ConfirmedAt is when a manager last confirmed the plan's status, on the clock of the Lease's
// renewTime. It is zero if none has. A holder that lists no plans at all vouches for every one.
func ConfirmedAt(lease *coordinationv1.Lease, plan types.UID) time.Time {
	if at, listed := confirmations(lease)[shortUID(plan)]; listed {
		return time.Unix(at, 0)
	}
	if spec := lease.Spec; !metav1.HasAnnotation(lease.ObjectMeta, confirmedAnnotation) && spec.RenewTime != nil && Holder(lease) != "" {
		return spec.RenewTime.Time
	}
	return time.Time{}
}

// Holder is the pod of the manager that leads, or empty.
func Holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return pod
}

// Stamp writes the confirmations into a Lease, beside those of earlier holders.
func (b *Collector) Stamp(lease *coordinationv1.Lease) {
	times := confirmations(lease)
	maps.DeleteFunc(times, func(_ string, at int64) bool { return time.Since(time.Unix(at, 0)) > inheritedFor })
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, last := range b.reports {
		if last.confirmed {
			times[shortUID(last.uid)] = last.at.Unix()
		}
	}
	encoded, _ := json.Marshal(times) // strings and integers cannot fail
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, confirmedAnnotation, string(encoded))
}

// Vouching returns a client for leader election that stamps each Lease that it writes.
func (b *Collector) Vouching(api coordination.LeasesGetter) coordination.LeasesGetter {
	return vouching{api, b}
}

type vouching struct {
	api   coordination.LeasesGetter
	board *Collector
}

func (v vouching) Leases(namespace string) coordination.LeaseInterface {
	return stamping{v.api.Leases(namespace), v.board}
}

type stamping struct {
	coordination.LeaseInterface
	board *Collector
}

func (s stamping) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	s.board.Stamp(lease)
	return s.LeaseInterface.Create(ctx, lease, options)
}

func (s stamping) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	s.board.Stamp(lease)
	return s.LeaseInterface.Update(ctx, lease, options)
}

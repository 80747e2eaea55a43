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
	// Lease is the name of the controller's Lease. Only its holder has series. The holder's identity is the
	// pod's name, "_" and a suffix.
	Lease = "etcdplan-manager"

	// confirmedAnnotation maps the start of each plan's UID to when its status was last confirmed, in Unix
	// seconds. It is written with each renewal of the Lease, and so needs no extra write.
	confirmedAnnotation = "etcdplan.dev/reports-confirmed"
	// inheritedFor is how long an entry is kept after its last confirmation, as when its controller or its
	// plan is gone.
	inheritedFor = time.Hour
)

// shortUID returns the key of a plan's entry. A short UID keeps the Lease small, and keeps the names of plans
// out of it.
func shortUID(uid types.UID) string { return string(uid[:min(len(uid), 8)]) }

func confirmations(lease *coordinationv1.Lease) map[string]int64 {
	var times map[string]int64
	if err := json.Unmarshal([]byte(lease.Annotations[confirmedAnnotation]), &times); err != nil || times == nil {
		return map[string]int64{}
	}
	return times
}

// Confirmations holds what a Lease says about every plan.
type Confirmations struct {
	listed   map[string]int64
	unlisted time.Time
}

// ConfirmationsIn parses a Lease. If a held Lease lacks the annotation, each renewal counts as confirming every plan.
func ConfirmationsIn(lease *coordinationv1.Lease) Confirmations {
	c := Confirmations{listed: confirmations(lease)}
	if spec := lease.Spec; !metav1.HasAnnotation(lease.ObjectMeta, confirmedAnnotation) && spec.RenewTime != nil && Holder(lease) != "" {
		c.unlisted = spec.RenewTime.Time
	}
	return c
}

// Of returns when a controller last confirmed the plan's status, on the same clock as the Lease's renewTime. It
// returns zero if no controller has.
func (c Confirmations) Of(plan types.UID) time.Time {
	if at, listed := c.listed[shortUID(plan)]; listed {
		return time.Unix(at, 0)
	}
	return c.unlisted
}

// Holder returns the name of the leading controller pod, or "".
func Holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return pod
}

// Stamp writes the confirmations into a Lease, and keeps the recent confirmations of earlier holders.
func (c *Collector) Stamp(lease *coordinationv1.Lease) {
	times := confirmations(lease)
	maps.DeleteFunc(times, func(_ string, at int64) bool { return time.Since(time.Unix(at, 0)) > inheritedFor })
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, last := range c.reports {
		if last.confirmed {
			times[shortUID(last.uid)] = last.at.Unix()
		}
	}
	encoded, _ := json.Marshal(times) // strings and integers cannot fail
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, confirmedAnnotation, string(encoded))
}

// StampingLeases returns a client for leader election that stamps each Lease that it writes.
func (c *Collector) StampingLeases(api coordination.LeasesGetter) coordination.LeasesGetter {
	return stampingGetter{api, c}
}

type stampingGetter struct {
	api       coordination.LeasesGetter
	collector *Collector
}

func (v stampingGetter) Leases(namespace string) coordination.LeaseInterface {
	return stamping{v.api.Leases(namespace), v.collector}
}

type stamping struct {
	coordination.LeaseInterface
	collector *Collector
}

func (s stamping) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	s.collector.Stamp(lease)
	return s.LeaseInterface.Create(ctx, lease, options)
}

func (s stamping) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	s.collector.Stamp(lease)
	return s.LeaseInterface.Update(ctx, lease, options)
}

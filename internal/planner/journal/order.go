package journal

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// keptOrders is how many earlier blocks the journal remembers.
const keptOrders = 32

// ReadOrder records a new spec.recovery. An order is for now, so it may act only if it names the cluster that the
// journal already has. Otherwise a block that has been in git all along could replace a cluster at its next failure.
func (w *Writer) ReadOrder(clusterID string) {
	order := w.Plan.Order
	if order == nil {
		w.keepRemovedOrder()
		return
	}
	earlier, cameBack := w.earlierOrders(order.Digest)
	w.recordOrder(order, clusterID)
	record := w.Journal.Order
	if record.Earlier = earlier; cameBack && !record.Ignored && record.Refusal == "" {
		w.RefuseOrder("the same block was in the plan before another block replaced it")
	}
}

// earlierOrders returns the hashes of the other blocks on record, and whether one of those blocks had replaced this
// block. It reads the hosts' copies too, because the journal may have been deleted or restored.
func (w *Writer) earlierOrders(digest string) (earlier []string, cameBack bool) {
	records := []*v1.OrderRecord{w.Journal.Order}
	for host := range w.Hosts {
		records = append(records, host.Spec.Order)
	}
	for _, record := range records {
		if record == nil {
			continue
		}
		cameBack = cameBack || slices.Contains(record.Earlier, digest)
		for _, other := range slices.Concat([]string{record.Digest}, record.Earlier) {
			if other != digest && !slices.Contains(earlier, other) && len(earlier) < keptOrders {
				earlier = append(earlier, other)
			}
		}
	}
	return earlier, cameBack
}

// recordOrder makes the journal's record that of the plan's block.
func (w *Writer) recordOrder(order *plan.Order, clusterID string) {
	if w.Journal.Order != nil && w.Journal.Order.Digest != order.Digest {
		w.Journal.Order = nil
	}
	for host := range w.Hosts {
		// The journal may have been restored from before the order was refused.
		copied, record := host.Spec.Order, w.Journal.Order
		if copied == nil || copied.Digest != order.Digest || (copied.Refusal == "" && !copied.Ignored) {
			continue
		}
		if record == nil || record.Refusal == "" {
			w.Journal.Order = copied.DeepCopy()
		}
	}
	if w.Journal.Order != nil {
		return
	}
	w.Journal.Order = &v1.OrderRecord{Digest: order.Digest, SeenAt: *w.Timestamp(), Ignored: order.ClusterID != clusterID}
	switch {
	case w.Journal.Order.Ignored:
	case w.Journal.ClusterID == "":
		w.RefuseOrder("the block was already in the plan when the EtcdJournal was created or rebuilt, so it may be old")
	case !order.GivenAt.IsZero() && w.Now.Sub(order.GivenAt) >= plan.OrderPatience:
		w.RefuseOrder("the block was written by %s, and the controller did not see it within %s", gate.Time(order.GivenAt), plan.OrderPatience)
	}
}

// keepRemovedOrder keeps the latest order on record after its block is removed, so that the same block does not act if
// git brings it back.
func (w *Writer) keepRemovedOrder() {
	for host := range w.Hosts {
		// The journal may have been deleted or restored since.
		if copied, record := host.Spec.Order, w.Journal.Order; copied != nil && (record == nil || copied.SeenAt.After(record.SeenAt.Time)) {
			w.Journal.Order = copied.DeepCopy()
		}
	}
	if record := w.Journal.Order; record != nil && !record.Ignored && record.Refusal == "" {
		w.RefuseOrder("it was withdrawn when the block was removed")
	}
}

// RefuseOrder records why the order does not act. The plan's status reports that.
func (w *Writer) RefuseOrder(format string, args ...any) {
	w.Journal.Order.Refusal = fmt.Sprintf(format, args...)
}

package journal

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// ReadOrder records a new spec.recovery. An order is for now, so it may act only if it names the cluster that the
// journal already has. Otherwise a block that has been in git all along could replace a cluster at its next failure.
func (w *Writer) ReadOrder() {
	order := w.Plan.Order
	if order == nil {
		w.Journal.Order = nil
		return
	}
	if w.Journal.Order != nil && w.Journal.Order.Digest != order.Digest {
		w.Journal.Order = nil
	}
	for host := range w.Hosts {
		// The journal may have been restored from before the order was refused.
		copied, record := host.Spec.Order, w.Journal.Order
		if copied == nil || copied.Digest != order.Digest || (copied.Refusal == "" && !copied.Ignored) {
			continue
		}
		if record == nil || (record.Refusal == "" && !record.SeenAt.After(copied.SeenAt.Time)) {
			w.Journal.Order = copied.DeepCopy()
		}
	}
	if w.Journal.Order != nil {
		return
	}
	w.Journal.Order = &v1.OrderRecord{Digest: order.Digest, SeenAt: *w.Timestamp(), Ignored: order.ClusterID != w.ClusterID}
	if !w.Journal.Order.Ignored && w.Journal.ClusterID == "" {
		w.RefuseOrder("the block was already in the plan when the EtcdJournal was created or rebuilt, so it may be old")
	}
}

// RefuseOrder records why the order does not act. The plan's status reports that.
func (w *Writer) RefuseOrder(format string, args ...any) {
	w.Journal.Order.Refusal = fmt.Sprintf(format, args...)
}

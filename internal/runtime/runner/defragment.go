package runner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

// A member that misses more entries than the leader keeps, 5000 by default, gets the leader's whole file, with its
// free pages. That undoes a defragmentation during which the member was stopped. So wherever a runner can keep the
// clients away from a running member, it restarts the member first, and has etcd defragment afterwards.

// HasShrunk reports whether a database of this size has lost most of the free pages that the instruction describes.
func HasShrunk(order *v1.Defragment, size int64) bool {
	return size <= order.Bytes-(order.Bytes-order.BytesInUse)/2
}

// NotDefragmented returns the detail of a restart whose member is back with its old file. It is "" if cause is nil.
func NotDefragmented(cause error) string {
	if cause == nil {
		return ""
	}
	return logs.PlainText("the defragmentation failed, and the member keeps its old file: " + cause.Error())
}

// Undone returns the detail of a restart whose member was defragmented, and is back with a large file all the same.
func Undone(size int64) string {
	return fmt.Sprintf("the member was defragmented, but has a file of %d MiB again, as when it misses so many writes that the leader sends its own file; "+
		"set spec.windows to a quieter time, or raise the flag snapshot-catchup-entries", size>>20)
}

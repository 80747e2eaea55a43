package fill

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/test/must"
)

// HalfFree gives every member a file of about this size, of which a little over half is free. The free pages lie all
// over the file.
func HalfFree(t testing.TB, etcd *clientv3.Client, size int64) {
	t.Helper()
	Etcd(t, etcd, size, ObjectSize)
	var deletions []clientv3.Op
	for namespace := range 52 {
		deletions = append(deletions, clientv3.OpDelete(fmt.Sprintf("/filled/namespace-%d/", namespace*97/52), clientv3.WithPrefix()))
	}
	deleted := must.Have(etcd.Txn(t.Context()).Then(deletions...).Commit())(t)
	must.Have(etcd.Compact(t.Context(), deleted.Header.Revision, clientv3.WithCompactPhysical()))(t)

	for _, endpoint := range etcd.Endpoints() {
		// etcd counts a page as free only after later writes.
		for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
			must.Have(etcd.Put(t.Context(), "/filled/last", ""))(t)
			status := must.Have(etcd.Status(t.Context(), endpoint))(t)
			if 2*status.DbSizeInUse <= status.DbSize {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s still uses %d of %d bytes", endpoint, status.DbSizeInUse, status.DbSize)
			}
		}
	}
}

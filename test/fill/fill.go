// Package fill gives a cluster a database of a real size.
package fill

import (
	"crypto/rand"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// ObjectSize is about that of a pod.
	ObjectSize = 8000
	// A transaction stays within etcd's default limits.
	mostPuts, mostBytes = 128, 1 << 20
)

// Etcd stores random values of valueSize bytes until they add up to size, under keys like Kubernetes'.
func Etcd(t testing.TB, etcd *clientv3.Client, size int64, valueSize int) {
	t.Helper()
	var puts []clientv3.Op
	value := make([]byte, valueSize)
	for i, count := 0, int(size/int64(valueSize)); i < count; i++ {
		_, _ = rand.Read(value) // it never fails
		puts = append(puts, clientv3.OpPut(fmt.Sprintf("/filled/namespace-%d/object-%d", i%97, i), string(value)))
		if len(puts) == mostPuts || (len(puts)+1)*valueSize > mostBytes || i == count-1 {
			must.Have(etcd.Txn(t.Context()).Then(puts...).Commit())(t)
			puts = nil
		}
	}
}

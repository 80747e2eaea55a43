package source

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/usage"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestUsageIsTheSameInAnyNumberOfPasses(t *testing.T) {
	const rows = 2000
	file, random := filepath.Join(t.TempDir(), "db"), rand.New(rand.NewPCG(1, 0))
	current, all := map[string]int{}, 0
	db := must.Have(bolt.Open(file, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true}))(t)
	must.Check(t, db.Update(func(tx *bolt.Tx) error {
		keys := must.Have(tx.CreateBucket([]byte("key")))(t)
		for revision := int64(2); revision < 2+rows; revision++ {
			name := append(binary.BigEndian.AppendUint64(nil, uint64(revision)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			pair := &mvccpb.KeyValue{Key: fmt.Appendf(nil, "/app/%d", random.IntN(300))}
			if random.IntN(4) == 0 {
				name = append(name, 't')
				delete(current, string(pair.Key))
			} else {
				pair.ModRevision, pair.Value = revision, make([]byte, random.IntN(50))
				current[string(pair.Key)] = len(pair.Key) + len(pair.Value)
			}
			all += len(pair.Key) + len(pair.Value)
			must.Check(t, keys.Put(name, must.Have(proto.Marshal(pair))(t)))
		}
		return nil
	}))
	must.Check(t, db.Close())

	want := usage.Amount{OldRevisions: rows, OldBytes: int64(all)}
	for _, size := range current {
		want.Add(usage.Amount{Keys: 1, Bytes: int64(size), OldRevisions: -1, OldBytes: -int64(size)})
	}
	for _, atOnce := range []int{keysAtOnce, 100, 30} {
		if got := must.Have(must.Have(Open(file, t.TempDir()))(t).usage(1, atOnce))(t).Total; got != want {
			t.Errorf("with %d keys at once: got %+v, want %+v", atOnce, got, want)
		}
	}
}

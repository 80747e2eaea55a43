package etcd

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// CachedHash returns the hash that the member computed during its latest compaction, if the member has one.
// See Client.CachedHashes.
func (l *Link) CachedHash() (hash cluster.Hash, found bool) {
	hash, found = l.client.CachedHashes(l.ctx, []string{l.URL})[l.URL]
	return hash, found
}

// HashKV returns etcd's own hash at a revision. The member applies no writes meanwhile.
func (l *Link) HashKV(revision int64) (cluster.Hash, error) {
	hash, err := l.client.hashKV(l.ctx, l.URL, revision, hashTimeout+time.Duration(l.Status.DBSize/slowestRead)*time.Second)
	return hash, l.explain(err)
}

// HasKeys reports whether any key exists at a revision. etcd counts every key, so it is for small databases.
func (l *Link) HasKeys(revision int64) (bool, error) {
	response, err := l.client.read(l.ctx, l.URL, &pb.RangeRequest{Key: []byte{0}, RangeEnd: noEnd, CountOnly: true, Serializable: true, Revision: revision})
	return response.GetCount() > 0, l.explain(err)
}

// Compact compacts the cluster to a revision, and waits until the member has deleted the rows. It does nothing if
// the cluster is compacted that far already.
func (l *Link) Compact(revision int64) error {
	_, err := pb.NewKVClient(l.conn).Compact(l.ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	if isAny(err, rpctypes.ErrCompacted) {
		return nil
	}
	return l.explain(err)
}

// Checksum reads every key at a revision, a page at a time, while the member goes on applying writes. With gently,
// it rests after each page for as long as that page took.
//
// Backups store the result, so it must never change. It is the CRC-32C of all keys in order. Each key adds six
// big-endian 64-bit numbers, then the key, and then the value. The numbers are the lengths of the key and of the
// value, the create revision, the mod revision, the version and the lease.
func (l *Link) Checksum(revision int64, gently bool) (sum uint32, err error) {
	for at, more := (cursor{from: []byte{0}, keys: 1}), true; more; {
		request, began := at.request(revision), time.Now()
		page, err := l.client.read(l.ctx, l.URL, request, grpc.MaxCallRecvMsgSize(pageLimit(request)))
		if isTooLarge(err) && at.keys > 1 {
			at.keys = 1
			continue
		}
		if err != nil {
			return 0, l.explain(err)
		}
		for _, kv := range page.Kvs {
			sum = addKey(sum, kv)
		}
		if more = at.advance(request, page); gently {
			rest, cancel := context.WithTimeout(l.ctx, time.Since(began))
			<-rest.Done()
			cancel()
		}
	}
	return sum, nil
}

func addKey(sum uint32, kv *mvccpb.KeyValue) uint32 {
	numbers := make([]byte, 0, 6*8)
	for _, number := range []int64{int64(len(kv.Key)), int64(len(kv.Value)), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease} {
		numbers = binary.BigEndian.AppendUint64(numbers, uint64(number))
	}
	for _, part := range [][]byte{numbers, kv.Key, kv.Value} {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return sum
}

package etcd

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// walk follows a cursor over sorted keys. It returns those that it read, and how many etcd would have counted.
func walk(keys [][]byte) (read [][]byte, counted int64) {
	for at, more := (cursor{from: []byte{0}, keys: 1}), true; more; {
		request := at.request(1)
		from, _ := slices.BinarySearchFunc(keys, request.Key, bytes.Compare)
		to, _ := slices.BinarySearchFunc(keys, request.RangeEnd, bytes.Compare)
		if bytes.Equal(request.RangeEnd, noEnd) {
			to = len(keys)
		}
		page := &pb.RangeResponse{Count: int64(to - from), More: int64(to-from) > request.Limit}
		for _, key := range keys[from:min(to, from+int(request.Limit))] {
			page.Kvs, read = append(page.Kvs, &mvccpb.KeyValue{Key: key}), append(read, key)
		}
		counted += page.Count
		more = at.advance(request, page)
	}
	return read, counted
}

func sortedKeys(count int, key func(i int) []byte) (keys [][]byte) {
	for i := range count {
		keys = append(keys, key(i))
	}
	slices.SortFunc(keys, bytes.Compare)
	return slices.CompactFunc(keys, bytes.Equal)
}

func TestPagesReadEveryKeyOnce(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		// Few different bytes give long shared prefixes, and the extremes give the ends of ranges.
		alphabet := []byte{0, 0xff, 'a', 0xfe, 1, '/'}[:2+r.IntN(5)]
		keys := sortedKeys(r.IntN(30_000), func(int) []byte {
			key := make([]byte, 1+r.IntN(20))
			for i := range key {
				key[i] = alphabet[r.IntN(len(alphabet))]
			}
			return key
		})
		if read, _ := walk(keys); !slices.EqualFunc(read, keys, bytes.Equal) {
			t.Errorf("seed %d: read %d of %d keys", seed, len(read), len(keys))
		}
	}
}

// With open ranges, etcd would count each key 1,500 times here.
func TestPagesDoNotHaveEveryKeyCountedEachTime(t *testing.T) {
	keys := sortedKeys(200_000, func(i int) []byte { return fmt.Appendf(nil, "/registry/events/team-%d/pod-%x", i%50, i*7919) })
	if read, counted := walk(keys); len(read) != len(keys) || counted > 100*int64(len(keys)) {
		t.Errorf("read %d of %d keys, and had each counted %d times", len(read), len(keys), counted/int64(len(keys)))
	}
}

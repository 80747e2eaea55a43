package etcd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// pageBytes is the size that a page aims for, and largestPage is the limit. etcd limits a page only by
	// its number of keys, so that number is adapted to the size of the previous page.
	pageBytes, largestPage = 2 << 20, 16 << 20
	// mostKeys bounds a member's memory where small values are followed by large ones.
	mostKeys = 64
	// widestRange is the number of keys beyond which a page's range is narrowed. etcd counts
	// every key in the range, and applies no write meanwhile.
	widestRange = 32 * mostKeys
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// noEnd is the range end that etcd reads as "up to the last key".
	noEnd = []byte{0}
)

// cursor walks all keys in order, a page at a time.
type cursor struct {
	from []byte
	// prefix is how many leading bytes of from all keys of the next page share.
	prefix int
	keys   int64
}

func (c cursor) request(revision int64) *pb.RangeRequest {
	end := clientv3.GetPrefixRangeEnd(string(c.from[:c.prefix]))
	return &pb.RangeRequest{Key: c.from, RangeEnd: []byte(end), Limit: c.keys, Revision: revision, Serializable: true}
}

// advance moves past a page, and reports whether any key may follow.
func (c *cursor) advance(request *pb.RangeRequest, page *pb.RangeResponse) bool {
	size := 1
	for _, kv := range page.Kvs {
		size += len(kv.Key) + len(kv.Value)
	}
	if len(page.Kvs) > 0 {
		c.keys = max(1, min(int64(len(page.Kvs))*pageBytes/int64(size), 2*c.keys, mostKeys))
	}

	if !page.More || len(page.Kvs) == 0 {
		c.from, c.prefix = request.RangeEnd, max(0, min(c.prefix, len(request.RangeEnd))-1)
		return !bytes.Equal(request.RangeEnd, noEnd)
	}
	next := append(slices.Clone(page.Kvs[len(page.Kvs)-1].Key), 0)
	if page.Count > widestRange {
		c.prefix++
	}
	// Only a corrupt key can lead backwards, and that page has already made the hashes differ.
	forward := bytes.Compare(next, c.from) > 0
	c.from, c.prefix = next, min(c.prefix, len(next))
	return forward
}

// hashInPages reads every key from each member, and hashes what comes back. A member goes on applying writes
// during such reads. Unlike etcd's own hash, this hash leaves out earlier revisions.
//
// Every member returns a page before the next page is read. So after a compaction, the remaining pages are
// read at a later revision, and nothing is read twice.
func (c *Client) hashInPages(ctx context.Context, order cluster.Hashing) (cluster.Hashes, error) {
	revision, err := c.commonRevision(ctx, order.ClientURLs)
	hashes := cluster.Hashes{Revision: revision, Sums: map[string]uint32{}}
	for at, more := (cursor{from: []byte{0}, keys: 1}), true; more && err == nil; {
		request := at.request(hashes.Revision)
		var pages []*pb.RangeResponse
		switch pages, err = c.readFromEach(ctx, order.ClientURLs, request); {
		case isCompacted(err):
			hashes.Revision, err = c.laterRevision(ctx, order.ClientURLs, hashes.Revision, err)
		case isTooLarge(err) && at.keys > 1:
			at.keys, err = 1, nil
		case err == nil:
			for i, clientURL := range order.ClientURLs {
				hashes.Sums[clientURL] = addPage(hashes.Sums[clientURL], pages[i])
			}
			more = at.advance(request, pages[0])
		}
	}
	return hashes, err
}

// laterRevision returns the members' common revision. If that is not later than compacted, it returns cause
// as the error.
func (c *Client) laterRevision(ctx context.Context, clientURLs []string, compacted int64, cause error) (int64, error) {
	revision, err := c.commonRevision(ctx, clientURLs)
	if err == nil && revision <= compacted {
		err = cause
	}
	return revision, err
}

func (c *Client) readFromEach(ctx context.Context, clientURLs []string, request *pb.RangeRequest) ([]*pb.RangeResponse, error) {
	limit := pageLimit(request)
	pages, errs := make([]*pb.RangeResponse, len(clientURLs)), make([]error, len(clientURLs))
	var reading sync.WaitGroup
	for i, clientURL := range clientURLs {
		reading.Go(func() { pages[i], errs[i] = c.read(ctx, clientURL, request, grpc.MaxCallRecvMsgSize(limit)) })
	}
	reading.Wait()
	return pages, cmp.Or(errs...)
}

// pageLimit returns the size of the largest reply to accept. A page of one key cannot be made smaller.
func pageLimit(request *pb.RangeRequest) int {
	if request.Limit == 1 {
		return math.MaxInt32
	}
	return largestPage
}

func isTooLarge(err error) bool {
	failed, is := errors.AsType[memberError](err)
	return is && grpcstatus.Code(failed.error) == codes.ResourceExhausted
}

func addPage(sum uint32, page *pb.RangeResponse) uint32 {
	numbers := binary.AppendVarint(nil, page.Count)
	for _, kv := range page.Kvs {
		sum = crc32.Update(crc32.Update(sum, castagnoli, kv.Key), castagnoli, kv.Value)
		for _, number := range []int64{int64(len(kv.Key)), int64(len(kv.Value)), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease} {
			numbers = binary.AppendVarint(numbers, number)
		}
	}
	return crc32.Update(sum, castagnoli, numbers)
}

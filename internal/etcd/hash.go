package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// A hash may take hashTimeout, and a second more for each slowestRead bytes.
	hashTimeout = 5 * time.Second
	slowestRead = 20 << 20
	readTimeout = 10 * time.Second
	// hashTries allows for a compaction or a first write between two members' hashes.
	hashTries = 3
)

var errOvertaken = errors.New("a compaction came between the members' hashes")

// memberError says which member has failed to give its hash.
type memberError struct {
	clientURL string
	error
}

func (e memberError) Unwrap() error { return e.error }

// Hashes has the members read what they store. No result comes from etcd's cache.
func (c *Client) Hashes(ctx context.Context, order cluster.Hashing) cluster.Hashes {
	// A probe that fails closes its connection, which must not take minutes of reading with it.
	own := NewClient(c.tls)
	own.user = c.user
	defer own.Close()
	hashes, err := own.hashes(ctx, order)
	if failed, is := errors.AsType[memberError](err); is {
		hashes = cluster.Hashes{Failed: failed.clientURL, Error: c.explain(failed.clientURL, failed.error).Error()}
	}
	hashes.Asked = order.ClientURLs
	return hashes
}

func (c *Client) hashes(ctx context.Context, order cluster.Hashing) (cluster.Hashes, error) {
	hash := c.hashWhole
	if order.InPages {
		hash = c.hashInPages
	}
	hashes, err := hash(ctx, order)
	for try := 1; try < hashTries && (errors.Is(err, errOvertaken) || isCompacted(err)); try++ {
		hashes, err = hash(ctx, order)
	}
	if err != nil {
		return hashes, err
	}

	// A member that lacks the latest writes agrees with the others on every revision that it has.
	// But it shows an earlier revision than they did before, which no linearizable read may.
	earlier, err := c.revisions(ctx, order.ClientURLs)
	if err != nil {
		return hashes, err
	}
	later, err := c.revisions(ctx, order.ClientURLs)
	for i, revision := range later {
		if revision < slices.Max(earlier) {
			hashes.Sums[order.ClientURLs[i]]++
		}
	}
	return hashes, err
}

func isCompacted(err error) bool {
	failed, is := errors.AsType[memberError](err)
	return is && errors.Is(rpctypes.Error(failed.error), rpctypes.ErrCompacted)
}

// hashWhole uses etcd's own hash, during which a member applies no write. So it asks one at a time.
func (c *Client) hashWhole(ctx context.Context, order cluster.Hashing) (cluster.Hashes, error) {
	revision, err := c.commonRevision(ctx, order.ClientURLs)
	if err != nil {
		return cluster.Hashes{}, err
	}
	hashes := cluster.Hashes{Revision: revision, Sums: map[string]uint32{}}
	timeout := hashTimeout + time.Duration(order.Size/slowestRead)*time.Second
	// etcd answers from its cache for the revision of a compaction, which on an idle cluster is
	// the latest. Before 3.5.10 it refuses that revision. It does neither for revision 0, which also means the latest.
	asked := revision
	if compacted, err := c.isCompactedAt(ctx, order.ClientURLs[0], revision); err != nil {
		return hashes, err
	} else if compacted {
		asked = 0
	}

	var first cluster.Hash
	for i, clientURL := range order.ClientURLs {
		hash, err := c.hashKV(ctx, clientURL, asked, timeout)
		if err != nil {
			return hashes, memberError{clientURL, err}
		}
		if i == 0 {
			first = hash
		}
		if hash.Revision != revision || hash.Compaction != first.Compaction {
			return hashes, memberError{clientURL, errOvertaken}
		}
		hashes.Sums[clientURL] = hash.Sum
	}
	return hashes, nil
}

// hashKV takes revision 0 for the member's latest.
func (c *Client) hashKV(ctx context.Context, clientURL string, revision int64, timeout time.Duration) (cluster.Hash, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	member, err := c.member(clientURL)
	if err != nil {
		return cluster.Hash{}, err
	}
	hash, err := pb.NewMaintenanceClient(member.ActiveConnection()).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
	if revision == 0 {
		revision = hash.GetHeader().GetRevision()
	}
	return cluster.Hash{Revision: revision, Compaction: hash.GetCompactRevision(), Sum: hash.GetHash()}, err
}

// commonRevision is the latest that every member has applied.
func (c *Client) commonRevision(ctx context.Context, clientURLs []string) (int64, error) {
	revisions, err := c.revisions(ctx, clientURLs)
	if err != nil {
		return 0, err
	}
	return slices.Min(revisions), nil
}

// revisions are those of a linearizable read from each member in turn.
func (c *Client) revisions(ctx context.Context, clientURLs []string) (revisions []int64, err error) {
	for _, clientURL := range clientURLs {
		response, err := c.read(ctx, clientURL, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, response.GetHeader().GetRevision())
	}
	return revisions, nil
}

// isCompactedAt reports whether the member has no revision before this one.
func (c *Client) isCompactedAt(ctx context.Context, clientURL string, revision int64) (bool, error) {
	_, err := c.read(ctx, clientURL, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Serializable: true, Revision: max(revision-1, 1)})
	if isCompacted(err) {
		return true, nil
	}
	return revision == 1, err
}

func (c *Client) read(ctx context.Context, clientURL string, request *pb.RangeRequest, options ...grpc.CallOption) (*pb.RangeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	member, err := c.member(clientURL)
	if err != nil {
		return nil, memberError{clientURL, err}
	}
	response, err := pb.NewKVClient(member.ActiveConnection()).Range(ctx, request, options...)
	if err != nil {
		return nil, memberError{clientURL, err}
	}
	return response, nil
}

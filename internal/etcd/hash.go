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
	// A hash may take hashTimeout, plus one second for every slowestRead bytes of the database.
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

// Hashes has each member read its data, and returns a hash for each member. No hash comes from etcd's cache.
func (c *Client) Hashes(ctx context.Context, request cluster.Hashing) cluster.Hashes {
	// Hashing uses separate connections, because a failed probe closes its connection, and would abort
	// minutes of reading.
	own := NewClient(c.tls)
	own.user = c.user
	defer own.Close()
	hashes, err := own.hashes(ctx, request)
	if failed, is := errors.AsType[memberError](err); is {
		hashes = cluster.Hashes{Failed: failed.clientURL, Error: c.explain(failed.clientURL, failed.error).Error()}
	}
	hashes.Asked = request.ClientURLs
	return hashes
}

func (c *Client) hashes(ctx context.Context, request cluster.Hashing) (cluster.Hashes, error) {
	hash := c.hashWhole
	if request.InPages {
		hash = c.hashInPages
	}
	hashes, err := hash(ctx, request)
	for try := 1; try < hashTries && (errors.Is(err, errOvertaken) || isCompacted(err)); try++ {
		hashes, err = hash(ctx, request)
	}
	if err != nil {
		return hashes, err
	}

	// A member that lacks the latest writes agrees with the others on every revision that it has. But its
	// linearizable read returns a lower revision than an earlier read of another member did, which a healthy
	// member never does. So the hash of such a member is made to differ.
	earlier, err := c.revisions(ctx, request.ClientURLs)
	if err != nil {
		return hashes, err
	}
	later, err := c.revisions(ctx, request.ClientURLs)
	for i, revision := range later {
		if revision < slices.Max(earlier) {
			hashes.Sums[request.ClientURLs[i]]++
		}
	}
	return hashes, err
}

func isCompacted(err error) bool {
	failed, is := errors.AsType[memberError](err)
	return is && errors.Is(rpctypes.Error(failed.error), rpctypes.ErrCompacted)
}

// hashWhole uses etcd's HashKV call. A member applies no writes during that call, so the members are asked
// one at a time.
func (c *Client) hashWhole(ctx context.Context, request cluster.Hashing) (cluster.Hashes, error) {
	revision, err := c.commonRevision(ctx, request.ClientURLs)
	if err != nil {
		return cluster.Hashes{}, err
	}
	hashes := cluster.Hashes{Revision: revision, Sums: map[string]uint32{}}
	timeout := hashTimeout + time.Duration(request.Size/slowestRead)*time.Second
	// For the revision of a compaction, which on an idle cluster is the latest revision, etcd answers from
	// its cache. Before 3.5.10, etcd rejects that revision. Revision 0 also means the latest, and has neither
	// problem.
	asked := revision
	if compacted, err := c.isCompactedAt(ctx, request.ClientURLs[0], revision); err != nil {
		return hashes, err
	} else if compacted {
		asked = 0
	}

	var first cluster.Hash
	for i, clientURL := range request.ClientURLs {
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

// hashKV returns a member's hash at a revision. Revision 0 means the member's latest revision.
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

// commonRevision returns the latest revision that every member has applied.
func (c *Client) commonRevision(ctx context.Context, clientURLs []string) (int64, error) {
	revisions, err := c.revisions(ctx, clientURLs)
	if err != nil {
		return 0, err
	}
	return slices.Min(revisions), nil
}

// revisions makes a linearizable read from each member in turn, and returns the revisions of the responses.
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

// isCompactedAt reports whether the member holds no revision earlier than the given revision.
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

package worker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// dialTries keeps a busy machine, on which a probe may time out, from failing a restore test.
const dialTries = 15

// These errors are wrapped by the errors of CompareHash.
var (
	// ErrHashDiffers means that the restored data is not what the source held.
	ErrHashDiffers = errors.New("the restored data does not match the source's hash")
	// ErrNotComparable means that the hash says nothing about this restore, for good or bad.
	ErrNotComparable = errors.New("the source's hash cannot be compared")
)

// CompareHash returns nil if a restored etcd holds what the source held at the hash's revision.
//
// The etcd must run on an export that reaches that revision, and that has been neither compacted nor bumped.
// CompareHash compacts it as the source was, so it must be an etcd that is thrown away afterwards. The TLS
// configuration may be nil. If etcd's authentication is on, its certificate must be that of a user with the role root.
func CompareHash(ctx context.Context, config *tls.Config, clientURL string, recorded backup.Hash) error {
	link := etcd.Dial(ctx, config, clientURL)
	for try := 1; try < dialTries && !link.Status.HasQuorum && sleep.For(ctx, pollInterval); try++ {
		link.Close()
		link = etcd.Dial(ctx, config, clientURL)
	}
	defer link.Close()
	switch {
	case link.Status.Error != "":
		return errors.New("the restored etcd " + link.Status.Error)
	case link.Status.Revision < recorded.Revision:
		return fmt.Errorf("%w, since it is for revision %d, and the restored etcd is at revision %d", ErrNotComparable, recorded.Revision, link.Status.Revision)
	}
	sum, err := sumLike(link, recorded)
	switch {
	case errors.Is(err, etcd.ErrCompacted):
		return fmt.Errorf("%w, since it is from before a compaction that the snapshot has had", ErrNotComparable)
	case errors.Is(err, ErrNotComparable):
		return err
	case err != nil:
		return fmt.Errorf("cannot hash the restored etcd: %w", err)
	case sum != recorded.Sum:
		return fmt.Errorf("%w at revision %d", ErrHashDiffers, recorded.Revision)
	}
	return nil
}

// sumLike hashes a restored etcd in the way that a recorded hash was computed.
func sumLike(link *etcd.Link, recorded backup.Hash) (uint32, error) {
	switch recorded.Kind {
	case backup.HashPages:
		return link.Checksum(recorded.Revision, false)
	case backup.HashKV:
		if recorded.Compaction > 0 {
			if err := link.Compact(recorded.Compaction); err != nil {
				return 0, err
			}
		}
		hash, err := link.HashKV(recorded.Revision)
		if err == nil && max(hash.Compaction, 0) != recorded.Compaction {
			err = etcd.ErrCompacted
		}
		return hash.Sum, err
	default:
		return 0, fmt.Errorf("%w, since this etcdplan does not know its kind, %q", ErrNotComparable, recorded.Kind)
	}
}

package bucket

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// Prune deletes the cluster's oldest snapshots beyond keep, whether or not they are encrypted, and the parts that
// killed uploads have left. A snapshot belongs to the cluster if it has the same ID and owner as newest.
func Prune(ctx context.Context, in *store.Bucket, clusterID, newest string, keep int) error {
	ours, err := in.Metadata(ctx, newest, "")
	if err != nil {
		return err
	}
	var unread error
	isOwned := func(name, version string) bool {
		its, err := in.Metadata(ctx, name, version)
		unread = cmp.Or(unread, err)
		return err == nil && its[ownerKey] == ours[ownerKey]
	}
	objects, err := list(ctx, in, clusterID+"-")
	objects = slices.DeleteFunc(objects, func(name string) bool {
		return !snapshot.IsOf(clusterID, snapshot.PlainName(name)) || !isOwned(name, "")
	})
	var snapshots []string
	for _, name := range objects {
		snapshots = append(snapshots, snapshot.PlainName(name))
	}
	isSurplus := func(name string) bool {
		name = snapshot.PlainName(name)
		return snapshot.IsOf(clusterID, name) && slices.Contains(snapshot.Surplus(append(slices.Clone(snapshots), name), snapshot.PlainName(newest), keep), name)
	}
	for _, name := range objects {
		if isSurplus(name) {
			err = cmp.Or(err, in.Delete(ctx, name))
		}
	}

	swept := in.Sweep(ctx, store.Sweep{
		Beginning: clusterID + "-",
		// If someone else has deleted a snapshot, its old version is kept for them to recover, until it would be
		// pruned anyway.
		Version: func(name, id string) bool { return isSurplus(name) && (id == "" || isOwned(name, id)) },
		// The owner of an upload cannot be read, so only uploads that are too old to be running are aborted.
		Upload: func(name string, _ time.Time) bool {
			return snapshot.IsOf(clusterID, snapshot.PlainName(name)) && name < snapshot.Name(clusterID, time.Now().Add(-store.AbandonedAfter))
		},
	})
	return errors.Join(err, unread, swept)
}

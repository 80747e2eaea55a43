// Package local takes snapshots onto a member's own disk, and reports which snapshots that disk holds. The agent,
// the process runtime and the snapshot Job share it.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// Take saves a member's snapshot in dir, and returns its path. It asks the member for the database's size.
func Take(ctx context.Context, client *etcd.Client, clientURL string, dir snapshot.Dir) (path string, err error) {
	status := client.Probe(ctx, clientURL)
	switch {
	case status.AuthError != "":
		return "", errors.New(status.AuthError)
	case status.Error != "":
		return "", errors.New("the member " + status.Error)
	case status.ClusterID != dir.ClusterID:
		return "", fmt.Errorf("the member belongs to cluster %s, not %s", status.ClusterID, dir.ClusterID)
	}
	dir.DBSize = status.DBSize
	return dir.Save(ctx, func(save func(io.Reader) error) error { return client.Snapshot(ctx, clientURL, save) })
}

// takeAroundCure is like Take, but gives way to the cure of NOSPACE for as long as patience lasts.
func takeAroundCure(ctx context.Context, client *etcd.Client, clientURL string, dir snapshot.Dir, patience time.Duration) (path string, err error) {
	var failure error
	err = client.YieldToCure(ctx, clientURL, patience, func(ctx context.Context) error {
		// A snapshot that is saved is not taken again for a failure to delete an older one.
		if path, failure = Take(ctx, client, clientURL, dir); path != "" {
			return nil
		}
		return failure
	})
	return path, cmp.Or(err, failure)
}

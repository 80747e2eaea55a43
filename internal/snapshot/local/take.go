// Package local takes snapshots onto a member's own disk, and reports which snapshots that disk holds. The agent,
// the process runtime and the snapshot Job share it.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"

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

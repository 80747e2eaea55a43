// Package task is what the snapshot Jobs do: save, upload, restore, and check a member's data.
//
// Each task may be killed and run again. Its error is one sentence for the plan's status,
// which stays the same from try to try.
package task

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/s3url"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/bucket"
)

var errGrowing = errors.New("the member's database neared its quota while it waited for the bucket; " +
	"enlarge its volume, so that the snapshot can wait there instead, or raise quota-backend-bytes")

// Shelf is where a cluster's snapshots are kept: in Dir, or else at URL.
type Shelf struct {
	ClusterID string
	Keep      int
	// Owner marks the cluster's objects in a bucket. Save takes it from the CA.
	Owner string

	Dir                 string
	URL, CredentialsDir string
	// SpoolDir holds a snapshot on its way to URL, if it has the room.
	SpoolDir string

	Log logr.Logger
}

// Save takes a snapshot from a member whose database has this quota, and returns where it is.
func Save(ctx context.Context, endpoint, tlsDir string, quota int64, shelf Shelf) (location string, err error) {
	credentials, err := pki.LoadClientTLS(filepath.Join(tlsDir, "ca.crt"), filepath.Join(tlsDir, "tls.crt"), filepath.Join(tlsDir, "tls.key"))
	if err != nil {
		return "", fmt.Errorf("cannot load etcd's client certificate (%w); it needs ca.crt, tls.crt and tls.key", err)
	}
	authority, _ := os.ReadFile(filepath.Join(tlsDir, "ca.crt")) // it has just been read
	shelf.Owner = snapshot.Owner(authority)
	client := etcd.NewClient(credentials)
	defer client.Close()

	answer := client.Ask(ctx, endpoint)
	if err := checkMember(answer, endpoint, shelf.ClusterID); err != nil {
		return "", err
	}
	name := snapshot.Name(shelf.ClusterID, time.Now())
	switch {
	case shelf.Dir != "":
		if err := snapshot.MakeRoom(shelf.Dir, answer.DBSize); errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("%w; give the directory to the user that etcd runs as", err)
		} else if err != nil {
			return "", err
		}
		err = client.Snapshot(ctx, endpoint, func(stream io.Reader) (err error) {
			location, err = snapshot.Save(stream, shelf.Dir, shelf.ClusterID, time.Now(), shelf.Keep)
			return err
		})
	case shelf.canSpool(answer.DBSize):
		var spooled io.ReadCloser
		err = client.Snapshot(ctx, endpoint, func(stream io.Reader) (err error) {
			spooled, err = snapshot.Spool(stream, shelf.SpoolDir)
			return err
		})
		if err == nil {
			defer func() { _ = spooled.Close() }()
			location, err = shelf.upload(ctx, spooled, name)
		}
	default:
		// The database may take half of the room that it has left.
		err = streamBelow(ctx, client, endpoint, max(answer.DBSize, answer.DBSize+(quota-answer.DBSize)/2), func(stream io.Reader) (err error) {
			location, err = shelf.upload(ctx, stream, name)
			return err
		})
	}
	return location, advise(err, "check the member's disk")
}

// canSpool spares etcd the wait for the bucket, during which it can reuse none of its free pages.
func (s Shelf) canSpool(size int64) bool {
	if s.SpoolDir == "" {
		return false
	}
	err := snapshot.MakeRoom(s.SpoolDir, size)
	if err != nil {
		s.Log.Info("streaming the snapshot straight to the bucket", "because", err.Error())
	}
	return err == nil
}

// streamBelow is for a use that may be slow. It gives up once the database has grown past a size.
func streamBelow(ctx context.Context, client *etcd.Client, endpoint string, size int64, use func(io.Reader) error) error {
	streaming, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for ticks := time.Tick(time.Second); streaming.Err() == nil; <-ticks {
			if client.Ask(streaming, endpoint).DBSize > size {
				stop(errGrowing)
			}
		}
	}()
	err := client.Snapshot(streaming, endpoint, use)
	if err != nil && errors.Is(context.Cause(streaming), errGrowing) {
		return errGrowing
	}
	return err
}

func checkMember(answer cluster.EndpointStatus, endpoint, clusterID string) error {
	switch {
	case answer.AuthError != "":
		return errors.New(answer.AuthError)
	case answer.TLSFailure:
		return fmt.Errorf("%s %s; check that its certificate and the client's are from one CA, and in date", endpoint, answer.Error)
	case answer.Error != "":
		return fmt.Errorf("%s %s; check that the member runs, and that the network lets this pod reach it", endpoint, answer.Error)
	case answer.ClusterID != clusterID:
		return fmt.Errorf("%s is a member of cluster %s, not %s; check what answers at that address", endpoint, answer.ClusterID, clusterID)
	case !answer.HasQuorum:
		return fmt.Errorf("%s cannot confirm that its data is current; try again once it is part of a quorum", endpoint)
	default:
		return nil
	}
}

// Upload copies a snapshot's file to the bucket, and returns where it is. One that Save named
// keeps its name, so that a second run adds no copy.
func Upload(ctx context.Context, path string, shelf Shelf) (location string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("%w; take the snapshot again", err)
	}
	defer func() { _ = file.Close() }()
	name := filepath.Base(path)
	if !snapshot.IsOf(shelf.ClusterID, name) {
		name = snapshot.Name(shelf.ClusterID, time.Now())
	}
	location, err = shelf.upload(ctx, file, name)
	return location, advise(err, "take it again")
}

func (s Shelf) upload(ctx context.Context, stream io.Reader, name string) (location string, err error) {
	prefix, err := s3url.Parse(s.URL)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	store, err := bucket.Open(ctx, prefix, s.CredentialsDir)
	if err != nil {
		return "", err
	}
	defer store.Close()
	if err := store.Save(ctx, stream, name, s.Owner); err != nil {
		return "", err
	}
	// To fail now would have each new try add a snapshot to a bucket that lets none go.
	if err := store.Prune(ctx, s.ClusterID, name, s.Keep); err != nil {
		s.Log.Error(err, "the snapshot is saved, but not all of the older ones could be pruned")
	}
	return prefix.Join(name).String(), nil
}

// advise adds the fix for a damaged snapshot, which depends on where it came from.
func advise(err error, fix string) error {
	if snapshot.IsDamage(err) {
		return fmt.Errorf("%w; %s", err, fix)
	}
	return err
}

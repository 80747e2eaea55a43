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
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/bucket"
	"github.com/etcdplan/etcdplan/internal/snapshot/place"
)

var errBrokeOff = errors.New("the member broke off its snapshot; try again once it is healthy")

// Shelf is where a cluster's snapshots are kept: in Dir, or else at URL.
type Shelf struct {
	ClusterID string
	Keep      int

	Dir                 string
	URL, CredentialsDir string

	Log logr.Logger
}

// Save takes a snapshot from a member, and returns where it is.
func Save(ctx context.Context, endpoint, tlsDir string, shelf Shelf) (location string, err error) {
	credentials, err := pki.LoadClientTLS(filepath.Join(tlsDir, "ca.crt"), filepath.Join(tlsDir, "tls.crt"), filepath.Join(tlsDir, "tls.key"))
	if err != nil {
		return "", fmt.Errorf("cannot load etcd's client certificate (%w); it needs ca.crt, tls.crt and tls.key", err)
	}
	client := etcd.NewClient(credentials)
	defer client.Close()

	answer := client.Ask(ctx, endpoint)
	if err := checkMember(answer, endpoint, shelf.ClusterID); err != nil {
		return "", err
	}
	if shelf.Dir != "" {
		if err := snapshot.MakeRoom(shelf.Dir, answer.DBSize); err != nil {
			return "", err
		}
	}

	err = errBrokeOff
	_ = client.Snapshot(ctx, endpoint, func(stream io.Reader) error { // gRPC's errors vary from try to try
		if stream = (memberStream{stream}); shelf.Dir != "" {
			location, err = snapshot.Save(stream, shelf.Dir, shelf.ClusterID, time.Now(), shelf.Keep)
		} else {
			location, err = shelf.upload(ctx, stream, snapshot.Name(shelf.ClusterID, time.Now()))
		}
		return err
	})
	return location, advise(err, "check the member's disk")
}

func checkMember(answer planner.Answer, endpoint, clusterID string) error {
	switch {
	case answer.TLSFailure:
		return fmt.Errorf("%s fails the TLS handshake; check that its certificate and the client's are from one CA, and in date", endpoint)
	case answer.Silence != "":
		return fmt.Errorf("%s %s; check that the member runs, and that the network lets this pod reach it", endpoint, answer.Silence)
	case answer.ClusterID != clusterID:
		return fmt.Errorf("%s is a member of cluster %s, not %s; check what answers at that address", endpoint, answer.ClusterID, clusterID)
	case !answer.Quorate:
		return fmt.Errorf("%s cannot confirm that its data is current; try again once it is part of a quorum", endpoint)
	default:
		return nil
	}
}

type memberStream struct{ stream io.Reader }

func (m memberStream) Read(buffer []byte) (int, error) {
	n, err := m.stream.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = errBrokeOff
	}
	return n, err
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
	prefix, err := place.Parse(s.URL)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	store, err := bucket.Open(ctx, prefix, s.CredentialsDir)
	if err != nil {
		return "", err
	}
	defer store.Close()
	if err := store.Save(ctx, stream, name); err != nil {
		return "", err
	}
	// To fail now would have each new try add a snapshot to a bucket that lets none go.
	if err := store.Prune(ctx, s.ClusterID, name, s.Keep); err != nil {
		s.Log.Error(err, "the snapshot is saved, but older ones could not be pruned")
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

// Package task implements the snapshot Jobs: save, upload, restore, and check a member's data.
//
// Each task may be killed and run again. Its error is one sentence for the plan's status, and is the same on
// every attempt.
package task

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/bucket"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

var errGrowing = errors.New("the member's database neared its quota while it waited for the bucket; " +
	"enlarge its volume, so that the snapshot can wait there instead, or raise quota-backend-bytes")

// Destination is where a cluster's snapshots are kept: in Dir, or else at URL.
type Destination struct {
	ClusterID string
	Keep      int
	// Owner marks the cluster's objects in a bucket. Save takes it from the CA.
	Owner string

	Dir                 string
	URL, CredentialsDir string
	// CloudIdentity lets an upload use the pod's cloud identity.
	CloudIdentity bool
	// Recipients are the age public keys for which a snapshot is encrypted before it goes to URL.
	Recipients []string
	// SpoolDir buffers a snapshot before its upload to URL, if the directory has enough free space.
	SpoolDir string

	// Scheduled and Protect apply to Dir. See snapshot.Dir.
	Scheduled bool
	Protect   string

	Log logr.Logger
}

// Save takes a snapshot from a member whose database has the given quota, and returns the snapshot's
// location.
func Save(ctx context.Context, endpoint, tlsDir string, quota int64, destination Destination) (location string, err error) {
	credentials, err := pki.LoadClientTLS(filepath.Join(tlsDir, "ca.crt"), filepath.Join(tlsDir, "tls.crt"), filepath.Join(tlsDir, "tls.key"))
	if err != nil {
		return "", fmt.Errorf("cannot load etcd's client certificate (%w); it needs ca.crt, tls.crt and tls.key", err)
	}
	authority, _ := os.ReadFile(filepath.Join(tlsDir, "ca.crt")) // it has just been read
	destination.Owner = snapshot.Owner(authority)
	client := etcd.NewClient(credentials)
	defer client.Close()

	status := client.Probe(ctx, endpoint)
	if err := checkMember(status, endpoint, destination.ClusterID); err != nil {
		return "", err
	}
	name := snapshot.Name(destination.ClusterID, time.Now())
	switch {
	case destination.Dir != "":
		location, err = local.Take(ctx, client, endpoint, snapshot.Dir{
			Path: destination.Dir, ClusterID: destination.ClusterID, Keep: destination.Keep, Quota: quota,
			Scheduled: destination.Scheduled, Protect: destination.Protect,
		})
		if errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("%w; give the directory to the user that etcd runs as", err)
		}
	case destination.canSpool(status.DBSize):
		var spooled io.ReadCloser
		err = client.Snapshot(ctx, endpoint, func(stream io.Reader) (err error) {
			spooled, err = snapshot.Spool(stream, destination.SpoolDir)
			return err
		})
		if err == nil {
			defer func() { _ = spooled.Close() }()
			location, err = destination.upload(ctx, spooled, name)
		}
	default:
		err = streamBelow(ctx, client, endpoint, quota, func(stream io.Reader) (err error) {
			location, err = destination.upload(ctx, stream, name)
			return err
		})
	}
	return location, advise(err, "check the member's disk")
}

// canSpool reports whether the snapshot fits in SpoolDir. Spooling saves etcd from waiting for the bucket,
// during which etcd cannot reuse its free pages.
func (s Destination) canSpool(size int64) bool {
	if s.SpoolDir == "" {
		return false
	}
	err := snapshot.MakeRoom(s.SpoolDir, size)
	if err != nil {
		s.Log.Info("streaming the snapshot straight to the bucket", "because", err.Error())
	}
	return err == nil
}

// streamBelow streams a snapshot to a consumer that may be slow. It gives up if the database grows too far towards
// its quota meanwhile.
func streamBelow(ctx context.Context, client *etcd.Client, endpoint string, quota int64, use func(io.Reader) error) error {
	streaming, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := client.Snapshot(streaming, endpoint, func(stream io.Reader) error {
		// etcd commits its pending writes when the stream begins. An earlier size would lack them.
		status := client.Probe(streaming, endpoint)
		if status.Error != "" {
			return errors.New("the member " + status.Error)
		}
		limit := sizeLimit(status, quota)
		go func() {
			for ticks := time.Tick(time.Second); streaming.Err() == nil; <-ticks {
				if client.Probe(streaming, endpoint).DBSize > limit {
					stop(errGrowing)
				}
			}
		}()
		return use(stream)
	})
	if err != nil && errors.Is(context.Cause(streaming), errGrowing) {
		return errGrowing
	}
	return err
}

// sizeLimit returns the size that a database may reach during an upload. It may take half of the space that is left
// below its quota. A full database takes no puts anyway, but deletes and expiring leases still add a few pages.
func sizeLimit(status cluster.EndpointStatus, quota int64) int64 {
	isNoSpace := func(alarm cluster.Alarm) bool { return alarm.Kind == cluster.AlarmNoSpace }
	growth := (quota - status.DBSize) / 2
	if status.DBSize >= quota || slices.ContainsFunc(status.Alarms, isNoSpace) {
		growth = max(growth, quota/100)
	}
	return status.DBSize + growth
}

func checkMember(status cluster.EndpointStatus, endpoint, clusterID string) error {
	switch {
	case status.AuthError != "":
		return errors.New(status.AuthError)
	case status.TLSFailure:
		return fmt.Errorf("%s %s; check that its certificate and the client's are from one CA, and in date", endpoint, status.Error)
	case status.Error != "":
		return fmt.Errorf("%s %s; check that the member runs, and that the network lets this pod reach it", endpoint, status.Error)
	case status.ClusterID != clusterID:
		return fmt.Errorf("%s is a member of cluster %s, not %s; check what answers at that address", endpoint, status.ClusterID, clusterID)
	case !status.HasQuorum:
		return fmt.Errorf("%s cannot confirm that its data is current; try again once it is part of a quorum", endpoint)
	default:
		return nil
	}
}

// Upload copies a snapshot file to the bucket, and returns its location. A file that Save named keeps its
// name, so that a second run adds no copy.
func Upload(ctx context.Context, path string, destination Destination) (location string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("%w; take the snapshot again", err)
	}
	defer func() { _ = file.Close() }()
	name := filepath.Base(path)
	if !snapshot.IsOf(destination.ClusterID, name) {
		name = snapshot.Name(destination.ClusterID, time.Now())
	}
	location, err = destination.upload(ctx, file, name)
	return location, advise(err, "take it again")
}

func (s Destination) upload(ctx context.Context, stream io.Reader, name string) (location string, err error) {
	prefix, err := bucketurl.Parse(s.URL)
	if err != nil {
		return "", fmt.Errorf("the URL %w", err)
	}
	recipients, err := backup.ParseRecipients(s.Recipients)
	if err != nil {
		return "", err
	}
	secret, err := store.ReadSecret(s.CredentialsDir)
	if err != nil {
		return "", err
	}
	to, err := store.OpenBucket(ctx, prefix, store.Credentials{Secret: secret, Ambient: s.CloudIdentity})
	if err != nil {
		return "", err
	}
	defer to.Close()
	if name, err = bucket.Save(ctx, to, stream, name, s.Owner, recipients); err != nil {
		return "", err
	}
	// A failure to prune is only logged. Otherwise each retry would add a snapshot to a bucket that allows no
	// deletion.
	if err := bucket.Prune(ctx, to, s.ClusterID, name, s.Keep); err != nil {
		s.Log.Error(err, "the snapshot is saved, but not all of the older ones could be pruned")
	}
	return to.URL(name), nil
}

// advise adds the fix for a damaged snapshot, which depends on where it came from.
func advise(err error, fix string) error {
	if snapshot.IsDamage(err) {
		return fmt.Errorf("%w; %s", err, fix)
	}
	return err
}

package worker

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// mostAhead is how far the times in the bucket may be ahead of the clock. They never go back, so after a clock has
// been ahead, they stand still until the clock has caught up.
const mostAhead = time.Minute

// session backs one cluster up to one folder of a bucket.
type session struct {
	Options
	members  *members
	problems *problems

	mu      sync.Mutex
	current settings
	// generation counts the changes of the settings, and requestedAt is when their SnapshotRequest came.
	generation  int
	requestedAt time.Time
	answer      *v1.SnapshotAnswer
	// source is the latest status of a member that was fit to be a source.
	source cluster.EndpointStatus
	// writable is true once the bucket has taken a write.
	writable       bool
	retentionError string
	held           held
	earliest       time.Time
	// recent has the times of the last hour's snapshots, by the names of their objects.
	recent map[string]time.Time
	// damaged names a snapshot that did not read back whole, until another one has.
	damaged string
	// restart makes the session look at the bucket afresh.
	restart context.CancelFunc
}

// held is what the bucket holds of the newest chain. The zero value is nothing.
type held struct {
	history  backup.History
	snapshot backup.Object
	// location is the snapshot's URL.
	location string
	origin   backup.Origin
	// last is the latest segment that this session has uploaded.
	last      backup.Object
	revision  int64
	currentAt time.Time
	// segments and bytes measure the chain after the snapshot.
	segments, bytes int64
	// holed is true if segments are missing from the chain.
	holed bool
}

func (h held) exists() bool { return h.snapshot.Name != "" }

func newSession(options Options, first settings) *session {
	s := &session{Options: options, current: first, requestedAt: time.Now(), recent: map[string]time.Time{}, restart: func() {}}
	s.problems = &problems{log: s.Log, grace: s.Limits.Grace}
	s.members = &members{
		clusterID: first.ClusterID, tls: s.TLS, configured: func() []string { return s.settings().Endpoints },
		observe: func(status cluster.EndpointStatus) { s.locked(func() { s.source = status }) },
	}
	return s
}

func (s *session) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// get reads one of the fields that a session's lock protects.
func get[T any](s *session, field *T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *field
}

func (s *session) settings() settings { return get(s, &s.current) }

// update takes new settings. It also answers a request that a lasting problem keeps from being carried out.
func (s *session) update(next settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next.SnapshotRequest != s.current.SnapshotRequest {
		s.requestedAt = time.Now()
	}
	if !reflect.DeepEqual(next.WorkerConfig, s.current.WorkerConfig) {
		s.current = next
		s.generation++
	}
	if request := s.openRequest(); request != "" && time.Since(s.requestedAt) >= s.Limits.Grace {
		if problem := s.problems.lasting(s.requestedAt); problem != "" {
			s.answer = &v1.SnapshotAnswer{Request: request, Error: problem}
		}
	}
}

// openRequest returns the request that has no answer yet, if there is one. The caller holds the lock.
func (s *session) openRequest() string {
	if s.answer != nil && s.answer.Request == s.current.SnapshotRequest {
		return ""
	}
	return s.current.SnapshotRequest
}

func (s *session) report() cluster.WorkerReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := cluster.WorkerReport{
		Location: s.current.location, Error: s.problems.lasting(time.Time{}), RetentionError: s.retentionError,
		Earliest: s.earliest, Answer: s.answer.DeepCopy(),
	}
	if h := s.held; h.exists() {
		report.Revision, report.CurrentAt = h.revision, h.currentAt
		if report.Error == "" && time.Until(backup.Later(h.snapshot.To.Time, h.last.To.Time)) > mostAhead {
			report.Error = "the newest backup's time is ahead of the worker's clock, so new changes are dated too late, and a restore to a time would " +
				"lack them; correct the clock, or if it is right, give spec.snapshots.url another path"
		}
		report.LastSnapshot = &v1.SavedSnapshot{
			Location: h.location, ClusterID: h.history.ClusterID,
			Time: metav1.NewTime(h.snapshot.To.Time), Revision: h.snapshot.To.Revision, Bytes: h.snapshot.Size,
		}
	}
	return report
}

func (s *session) run(ctx context.Context) {
	ctx = logr.NewContext(ctx, s.Log)
	defer start(ctx, s.keepChecking)()
	// A bucket that takes no writes should not cost etcd a snapshot.
	if !await(ctx, func() bool { return get(s, &s.writable) }) {
		return
	}
	defer start(ctx, s.keepExpiring)()

	var ended *gap
	for ctx.Err() == nil {
		attempt, restart := context.WithCancel(ctx)
		s.locked(func() { s.restart = restart })
		from := s.resume(attempt, ended)
		if attempt.Err() == nil && s.settings().continuous() {
			if found, is := errors.AsType[*gap](s.runLine(attempt, from)); is {
				s.Log.Info("the history has ended", "history", found.history, "revision", found.revision, "because", found.reason)
				ended = found
			}
		} else if attempt.Err() == nil {
			s.runSnapshotsOnly(attempt, from)
		}
		restart()
		s.problems.forget(uploading, following, snapshotting)
	}
}

// seriesOf returns the minor version that a snapshot of the member would have, or "" if that is unknown.
func seriesOf(status cluster.EndpointStatus) string {
	newest := status.ClusterVersion
	if version.Compare(newest, status.StorageVersion) < 0 {
		newest = status.StorageVersion
	}
	if !status.ClusterVersion.Known() {
		return ""
	}
	return newest.Series()
}

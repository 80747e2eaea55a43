package snapshot_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

// schedule is a directory on a disk of 100 GiB, whose free space the test sets.
type schedule struct {
	snapshot.Dir
	t    *testing.T
	free int64
	now  time.Time
}

func newSchedule(t *testing.T, keep int) *schedule {
	s := &schedule{t: t, free: 50 << 30, now: noon}
	s.Dir = snapshot.Dir{
		Path: t.TempDir(), ClusterID: "c1", Keep: keep, Scheduled: true, DBSize: 8192, Quota: 2 << 30,
		Now: func() time.Time { return s.now }, Space: func(string) (int64, int64, error) { return s.free, 100 << 30, nil },
	}
	return s
}

func (s *schedule) try(ctx context.Context, from io.Reader) (string, error) {
	s.now = s.now.Add(time.Hour)
	path, err := s.Save(ctx, func(save func(io.Reader) error) error { return save(from) })
	return filepath.Base(path), err
}

func (s *schedule) take() string {
	s.t.Helper()
	return must.Have(s.try(s.t.Context(), bytes.NewReader(stream())))(s.t)
}

// nearThreshold is free space just above the kubelet's 15%.
const nearThreshold = 15<<30 + 1<<20

func TestTheScheduleKeepsWhatARestoreOrAVersionChangeLeft(t *testing.T) {
	s := newSchedule(t, 2)
	s.take()
	beforeRestore := s.take()
	s.ClusterID = "c2"
	protected := s.take()
	s.Protect = filepath.Join(s.Path, protected)
	for range 3 {
		expectFiles(t, s.Path, beforeRestore, protected, s.take())
	}
}

func TestAVersionChangePushesOutScheduledSnapshotsFirst(t *testing.T) {
	s := newSchedule(t, 2)
	beforeRestore := s.take()
	s.ClusterID = "c2"
	s.take()
	s.Scheduled = false
	expectFiles(t, s.Path, beforeRestore, s.take())
}

func TestAFillingDiskGetsItsSpaceBack(t *testing.T) {
	s := newSchedule(t, 5)
	s.Protect = s.take()
	s.take()
	lastGood, damaged := s.take(), s.take()
	if s.IsOverBudget() {
		t.Error("a half-empty disk is over its budget")
	}

	altered := stream()
	altered[5000] ^= 1
	must.Check(t, os.WriteFile(filepath.Join(s.Path, damaged), altered, 0o600))
	if s.free = nearThreshold; !s.IsOverBudget() {
		t.Error("a disk at the kubelet's threshold is within its budget")
	}
	must.Check(t, s.GiveBack(t.Context()))
	expectFiles(t, s.Path, s.Protect, lastGood)

	if _, err := s.try(t.Context(), bytes.NewReader(stream())); err == nil || !strings.Contains(err.Error(), "must stay free for etcd and the kubelet") {
		t.Errorf("got %v, want a refusal", err)
	}
	expectFiles(t, s.Path, s.Protect, lastGood)
}

func TestASnapshotFromTheFutureDoesNotCostTheNewest(t *testing.T) {
	s := newSchedule(t, 5)
	s.now = noon.AddDate(1, 0, 0)
	future := s.take()
	s.now = noon
	s.take()
	newest := s.take()
	s.free = nearThreshold
	must.Check(t, s.GiveBack(t.Context()))
	expectFiles(t, s.Path, newest, future)
}

// onRead is an empty reader that calls a function.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func interrupted(by func()) io.Reader {
	return io.MultiReader(bytes.NewReader(stream()[:4096]), onRead(by), iotest.OneByteReader(bytes.NewReader(stream()[4096:])))
}

func TestASnapshotGivesWay(t *testing.T) {
	s := newSchedule(t, 1)
	older := s.take()
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := s.try(ctx, interrupted(cancel)); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled, got %v", err)
	}
	if _, err := s.try(t.Context(), interrupted(func() { s.free = 14 << 30 })); err == nil || !strings.Contains(err.Error(), "filled up") {
		t.Errorf("on a disk that fills up, got %v", err)
	}
	expectFiles(t, s.Path, older)
}

func TestAKilledSnapshotWouldLeaveNoFile(t *testing.T) {
	s := newSchedule(t, 1)
	saved := must.Have(s.try(t.Context(), interrupted(func() {
		if runtime.GOOS == "linux" {
			expectFiles(t, s.Path)
		}
	})))(t)
	expectFiles(t, s.Path, saved)
}

func TestASnapshotWaitsForACancelledOneToEnd(t *testing.T) {
	s := newSchedule(t, 1)
	unlock := must.Have(fsutil.LockDir(s.Path))(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.try(ctx, bytes.NewReader(stream())); !errors.Is(err, context.Canceled) {
		t.Errorf("beside another writer, got %v", err)
	}
	time.AfterFunc(50*time.Millisecond, unlock)
	expectFiles(t, s.Path, s.take())
}

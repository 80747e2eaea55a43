package worker

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdplan/etcdplan/test/must"
)

const testValue = 1000

func newTestSpool(t *testing.T, dir string) *spool {
	s := &spool{dir: dir, limits: Limits{SpoolMemory: 4 * testValue, SpoolDisk: 8 * testValue}, reserve: func() int64 { return 0 }}
	t.Cleanup(s.close)
	return s
}

func eventOf(revision int64) *mvccpb.Event {
	return &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("k"), Value: bytes.Repeat([]byte{byte(revision)}, testValue), ModRevision: revision}}
}

func (s *spool) addEvent(revision int64, open bool) {
	s.add(&records{Changes: []change{{eventOf(revision), time.Now()}}, TTLs: map[int64]int64{revision: 5}}, open, time.Now())
}

func revisionsIn(t *testing.T, r run) (revisions []int64) {
	for _, b := range r.batches {
		loaded := must.Have(b.load())(t)
		kv := loaded.Changes[0].Event.Kv
		must.Equal(t, kv.Value, eventOf(kv.ModRevision).Kv.Value)
		must.Equal(t, loaded.TTLs, map[int64]int64{kv.ModRevision: 5})
		revisions = append(revisions, kv.ModRevision)
	}
	return revisions
}

func TestASpoolFillsItsMemoryAndThenItsDisk(t *testing.T) {
	s := newTestSpool(t, t.TempDir())
	var added []int64
	for revision := int64(1); !s.full(); revision++ {
		s.addEvent(revision, false)
		added = append(added, revision)
	}
	if s.disk < s.limits.SpoolDisk || s.disk > s.limits.SpoolDisk+2*testValue || s.memory > s.limits.SpoolMemory+2*testValue {
		t.Errorf("a full spool takes %d bytes of memory and %d of disk", s.memory, s.disk)
	}
	all := s.peek(1 << 20)
	must.Equal(t, revisionsIn(t, all), added)
	s.drop(all)
	must.Equal(t, []int64{s.memory, s.disk}, []int64{0, 0})
}

func TestASpoolWithNoDiskLosesNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must.Check(t, os.WriteFile(file, nil, 0o600))
	s := newTestSpool(t, file)
	for revision := int64(1); !s.full(); revision++ {
		s.addEvent(revision, false)
	}
	must.Equal(t, revisionsIn(t, s.peek(1<<20)), []int64{1, 2, 3})
}

func TestARunEndsWithAWholeRevision(t *testing.T) {
	s := newTestSpool(t, t.TempDir())
	s.addEvent(1, true)
	must.Equal(t, revisionsIn(t, s.peek(1<<20)), nil)
	s.addEvent(1, false)
	s.addEvent(2, false)
	s.addEvent(3, true)
	must.Equal(t, revisionsIn(t, s.peek(0)), []int64{1, 1})
	must.Equal(t, revisionsIn(t, s.peek(1<<20)), []int64{1, 1, 2})
	s.dropOpen()
	s.addEvent(3, false)
	must.Equal(t, revisionsIn(t, s.peek(1<<20)), []int64{1, 1, 2, 3})
}

func TestAConfirmationSettlesOnlyWithItsChanges(t *testing.T) {
	s, at := newTestSpool(t, t.TempDir()), time.Now()
	s.addEvent(1, false)
	s.addEvent(2, false)
	s.confirm(at)
	first := s.peek(0)
	s.drop(first)
	must.Equal(t, []time.Time{first.confirmedAt, s.settled()}, []time.Time{{}, {}})
	s.drop(s.peek(0))
	must.Equal(t, s.settled(), at)
}

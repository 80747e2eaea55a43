package agent

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestRetriesKeepOlderSnapshots(t *testing.T) {
	h, now := newHost(t), time.Now()
	dir, database := filepath.Join(h.StateDir, "snapshots"), must.Have(os.ReadFile(datadir.Database(h.DataDir)))(t)
	digest := sha256.Sum256(database)
	save := func() string {
		now = now.Add(time.Minute)
		h.journal.Detail = must.Have(h.saveSnapshot(bytes.NewReader(append(database, digest[:]...)), dir, now, 2))(t)
		return h.journal.Detail
	}
	kept := func() []string { return must.Have(filepath.Glob(filepath.Join(dir, "*.db")))(t) }

	older := save()
	// A restart has come since.
	h.journal.Detail = ""
	for range 3 {
		latest := save()
		expect(t, "the snapshots", kept(), []string{older, latest})
	}

	earlier := h.journal.Detail
	now = now.Add(retriedWithin)
	latest := save()
	expect(t, "the snapshots after another change", kept(), []string{earlier, latest})
}

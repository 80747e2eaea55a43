package worker

import (
	"path/filepath"
	"testing"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAChainRunsThroughUpgrades(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v35, 3)
	e.start()
	e.awaitCurrent()
	for i, version := range []string{v36, v37} {
		for _, m := range e.Members {
			e.putMany(3)
			m.Stop()
			e.putMany(2)
			m.Version = version
			m.Start()
			m.Await()
		}
		e.AwaitVersion()
		e.awaitSnapshots(2 + i)
	}
	e.putMany(3)
	e.checkNewest()

	whole, opened := e.expect(1, 3).Ranges[0], e.open(e.bucket())
	var series []string
	for revision := whole.FromRevision; revision <= whole.ToRevision; revision++ {
		file := filepath.Join(t.TempDir(), "export.db")
		must.Have(opened.Export(t.Context(), export.Point{Revision: revision}, file))(t)
		want, _ := e.read(revision)
		must.Equal(t, readDatabase(t, file).keys, want)
		if its := must.Have(source.Open(file, t.TempDir()))(t).Version.Series(); len(series) == 0 || series[len(series)-1] != its {
			series = append(series, its)
		}
	}
	must.Equal(t, series, []string{"3.5", "3.6", "3.7"})

	_, file := e.exportNewest()
	got, _ := readCluster(t, serve(t, v37, file).Client, 0)
	want, _ := e.read(0)
	must.Equal(t, got, want)
}

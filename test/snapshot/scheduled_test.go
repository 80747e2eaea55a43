package snapshot

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/snapshot/local"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAScheduledJobReportsItsDirectory(t *testing.T) {
	t.Parallel()
	w, m := &jobEnv{T: t}, newMember(t).start(v35)
	dir := filepath.Join(m.volume, "snapshots")
	run := func(arguments ...string) (report local.Report, revisions []int64) {
		result := w.save(m, append(arguments, "--dir="+dir, "--report")...).exits(0)
		report, is := local.ParseReport(result)
		if !is {
			t.Fatalf("%q is no report", result)
		}
		var names []string
		for _, saved := range report.Snapshots(dir) {
			names, revisions = append(names, filepath.Base(saved.Location)), append(revisions, saved.Revision)
			expect(t, "the size", saved.Bytes, must.Have(os.Stat(saved.Location))(t).Size())
		}
		expect(t, "the reported files", names, files(t, dir))
		return report, revisions
	}

	upgrade, revisions := run()
	expect(t, "the first revision", revisions, []int64{1})
	for revision := int64(2); revision < 4; revision++ {
		m.fill(1, 100)
		_, revisions = run("--scheduled", "--protect="+upgrade.Location)
		expect(t, "the revisions", revisions, []int64{1, revision})
	}

	m.process.Stop(0)
	failed, revisions := run("--scheduled")
	expect(t, "the revisions after a failure", revisions, []int64{1, 3})
	if failed.Location != "" || !strings.Contains(failed.Error, "does not answer") {
		t.Errorf("with no member, got %+v", failed)
	}
}

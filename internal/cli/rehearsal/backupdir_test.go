package rehearsal

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

var withBucket = &v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{Snapshots: v1.Snapshots{URL: "s3://backups"}}}

func TestAnothersBackupsAreLeftAsTheyAre(t *testing.T) {
	for name, change := range map[string]func(folder){
		"real backups": func(f folder) { f.put("backups/1f/object", "real") },
		"a file":       func(f folder) { f.put("backups", "mine") },
		"a link":       func(f folder) { must.Check(f, os.MkdirAll(f.at("backups/"+backupsMark), 0o700)); f.link("backups") },
	} {
		t.Run(name, func(t *testing.T) {
			f := earlierRehearsal(t)
			change(f)
			before := f.content()
			if _, err := OpenDir(f.path, withBucket); err == nil || !strings.HasPrefix(err.Error(), f.at("backups")+" is not from a rehearsal") {
				t.Errorf("got %v, want backups refused", err)
			}
			must.Equal(t, maps.Equal(before, f.content()), true)

			dir := must.Have(OpenDir(f.path))(t)
			must.Equal(t, dir.Backups, filepath.Join(dir.Run, "backups"))
			must.Check(t, dir.Close())
			must.Check(t, os.Remove(dir.Run))
			must.Equal(t, maps.Equal(before, f.content()), true)
		})
	}
}

func TestEarlierBackupsMoveOnlyForAnotherBucket(t *testing.T) {
	f := earlierRehearsal(t)
	rehearse := func(stages ...*v1.EtcdLifecyclePlan) *Dir {
		dir := must.Have(OpenDir(f.path, stages...))(t)
		must.Equal(t, dir.Backups, f.at("backups"))
		if len(stages) > 0 {
			f.put("backups/"+filepath.Base(dir.Run)+"/object", "backed up")
		}
		must.Check(t, dir.Close())
		return dir
	}
	rehearse()
	must.Equal(t, f.content()["backups"], "")

	object := filepath.Base(rehearse(withBucket).Run) + "/object"
	must.Equal(t, rehearse().EarlierBackups, "")
	must.Equal(t, f.read("backups/"+object), "backed up")

	moved := rehearse(withBucket).EarlierBackups
	must.Equal(t, f.content()["backups/"+object], "")
	must.Equal(t, string(must.Have(os.ReadFile(filepath.Join(moved, object)))(t)), "backed up")
}

package snapshot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"filippo.io/age"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

func (w *jobEnv) prepare(to *member, replaces string, arguments ...string) *job {
	w.Helper()
	return w.start(append([]string{"prepare", "--id=r1", "--replaces=" + replaces, "--data-dir=" + to.dataDir, "--name=m", "--peer-url=" + to.peerURL}, arguments...)...)
}

func decoded[T any](w *jobEnv, text string) (value T) {
	w.Helper()
	must.Check(w.T, json.Unmarshal([]byte(text), &value))
	return value
}

func prepareReadsASurvivor(w *jobEnv) {
	survivor := newMember(w.T).start(v36)
	survivor.fill(30, 10)
	want, revision := survivor.contents()
	survivor.process.Stop(waitTimeout)
	before := must.Have(os.ReadFile(datadir.Database(survivor.dataDir)))(w.T)

	readLog := func(dir, clusterID string) v1.LogPosition {
		return decoded[v1.LogPosition](w, w.start("log", "--data-dir="+dir, "--cluster-id="+clusterID).exits(0))
	}
	log := readLog(survivor.dataDir, survivor.clusterID)
	expect(w.T, "the log's revision and error", []any{log.Revision, log.Error, log.Term > 0 && log.Index > 0}, []any{revision, "", true})
	expectSaid(w.T, readLog(survivor.dataDir, "abc").Error, "belongs to cluster "+survivor.clusterID)
	expectSaid(w.T, readLog(w.TempDir(), survivor.clusterID).Error, "has no log")

	// No clock has reached this revision.
	const highest = 1 << 55
	m, from := newMember(w.T), "--survivor="+survivor.dataDir
	w.prepare(m, "abc", from).fails("belongs to cluster")
	w.prepare(m, survivor.clusterID).fails("give one of")
	result := w.prepare(m, survivor.clusterID, from, fmt.Sprint("--highest-revision=", highest)).exits(0)
	expect(w.T, "a second run's result", w.prepare(m, survivor.clusterID, from).exits(0), result)
	w.prepare(m, survivor.clusterID, from, "--id=r2").fails("is left as it is")
	expect(w.T, "the survivor's database is unchanged", bytes.Equal(must.Have(os.ReadFile(datadir.Database(survivor.dataDir)))(w.T), before), true)

	prepared := decoded[task.Prepared](w, result)
	got, first := m.start(v36).contents()
	expect(w.T, "keys and values", got, want)
	expect(w.T, "the result", []any{prepared.ClusterID, prepared.Revision, prepared.Version}, []any{m.clusterID, revision, "3.6"})
	expect(w.T, "the member's ID", prepared.MemberID, fmt.Sprintf("%x", must.Have(m.client.MemberList(m.context()))(w.T).Members[0].ID))
	expect(w.T, "the revision is above the highest", first > highest, true)

	m.process.Stop(0)
	w.start("discard", "--dir="+m.volume).exits(0)
	expect(w.T, "the directory", files(w.T, m.volume), nil)
}

func exportDescribesItsPoint(w *jobEnv) {
	identity := must.Have(age.GenerateX25519Identity())(w.T)
	withKey := "--identity-dir=" + s3server.Mount(w, map[string]string{"key.txt": identity.String()})
	source := newMember(w.T).start(v36).backUp(w.url, w.secret, identity.Recipient().String())
	source.fill(5, 10)
	early := source.uploaded()
	source.fill(8, 20)
	late := source.uploaded()

	spool := w.TempDir()
	export := func(id string, arguments ...string) *job {
		return w.start(append([]string{"export", "--url=" + w.server.URL(w.prefix+"/"+backupID), w.credentials(), "--dir=" + spool, "--id=" + id}, arguments...)...)
	}
	description := func(id string) task.Exported {
		return decoded[task.Exported](w, string(must.Have(os.ReadFile(filepath.Join(spool, "recovery-"+id+".json")))(w.T)))
	}
	export("a", withKey, "--time="+early.time).exits(0)
	export("a", withKey).exits(0)
	got := description("a")
	expect(w.T, "the description", []any{got.ClusterID, got.Revision, got.HighestRevision, got.Error}, []any{source.clusterID, early.revision, late.revision, ""})

	export("b").fails("spec.snapshots.encryption.secretRef")
	expectSaid(w.T, description("b").Error, "is encrypted")
	export("c", withKey, "--time=2020-01-01T00:00:00Z").fails("choose another point, such as revision 1 at", "because it is outside the backups, which reach from revision 1")
	export("../c", withKey).fails("cannot be part of a file's name")
	expect(w.T, "the spool", files(w.T, spool), []string{"recovery-a.db", "recovery-a.json", "recovery-b.json", "recovery-c.json"})

	// A second cluster is backed up beside the first, as when the first was cut off during its recovery.
	successor := newMember(w.T).start(v36).backUp(w.url, w.secret, identity.Recipient().String())
	successor.fill(2, 10)
	current := successor.uploaded()
	source.fill(3, 30)
	source.uploaded()
	export("d", withKey).fails("is in several backups")
	for id, tc := range map[string]struct {
		arguments []string
		cluster   string
		revision  int64
	}{
		"newest":  {nil, successor.clusterID, current.revision},
		"overlap": {[]string{"--time=" + current.time}, successor.clusterID, current.revision},
		"earlier": {[]string{"--time=" + early.time}, source.clusterID, early.revision},
	} {
		export(id, append(tc.arguments, withKey, "--replaces="+successor.clusterID)...).exits(0)
		got := description(id)
		expect(w.T, "the point "+id, []any{got.ClusterID, got.Revision}, []any{tc.cluster, tc.revision})
	}

	m := newMember(w.T)
	w.prepare(m, source.clusterID, "--snapshot="+filepath.Join(spool, "recovery-a.db")).exits(0)
	values, _ := m.start(v36).contents()
	expect(w.T, "keys and values", values, early.values)
}

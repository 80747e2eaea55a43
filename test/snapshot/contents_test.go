package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/test/must"
)

func restoreTakesOtherForms(w *jobEnv) {
	for _, version := range []string{v35, v36, v37} {
		source := newMember(w.T).start(version)
		source.fill(50, 5000)
		must.Have(source.client.Delete(source.context(), "/key/7"))(w.T)
		want, _ := source.contents()
		source.process.Stop(waitTimeout)

		var archive bytes.Buffer
		packer := gzip.NewWriter(&archive)
		archiver := tar.NewWriter(packer)
		must.Check(w.T, errors.Join(archiver.AddFS(os.DirFS(source.volume)), archiver.Close(), packer.Close()))
		for name, content := range map[string][]byte{"db": must.Have(os.ReadFile(datadir.Database(source.dataDir)))(w.T), "data.tgz": archive.Bytes()} {
			m := newMember(w.T)
			w.restore(w.stored(version+name+"-cut", content[:len(content)/20]), m, version).fails("cut short")
			w.restore(w.stored(version+name, content), m, version).exits(0)
			expect(w.T, "the volume", files(w.T, m.volume), []string{"data"})
			got, _ := m.start(version).contents()
			expect(w.T, "keys and values from "+name+" of "+version, got, want)
			m.process.Stop(0)
		}
	}
}

func restoreAppliesTheLog(w *jobEnv) {
	source := newMember(w.T).start(v37)
	source.process.Stop(waitTimeout)
	behind := must.Have(os.ReadFile(datadir.Database(source.dataDir)))(w.T)
	source.start(v37).fill(20, 10)
	want, _ := source.contents()
	source.process.Stop(waitTimeout)
	must.Check(w.T, os.WriteFile(datadir.Database(source.dataDir), behind, 0o600))

	h := newIdleHost(w.T, v37, "", "")
	expect(w.T, "it reports the log's requests", strings.Contains(h.restore(0, source.dataDir), "only in the member's write-ahead log"), true)
	got, _ := h.start(v37).contents()
	expect(w.T, "keys and values", got, want)
}

func (m *member) expectWritableWithNoAlarm() {
	m.t.Helper()
	must.Have(m.client.Put(m.context(), "/after", "the restore"))(m.t)
	expect(m.t, "alarms", len(must.Have(m.client.AlarmList(m.context()))(m.t).Alarms), 0)
}

func restoreClearsAFullDatabase(w *jobEnv) {
	const quota = "4194304"
	// full writes to this many keys until etcd raises NOSPACE, and then saves a snapshot.
	full := func(version string, keys int) (location string, want map[string]string) {
		source := newMember(w.T).start(version, "--quota-backend-bytes="+quota, "--backend-batch-limit=1")
		for i := 0; ; i++ {
			if _, err := source.client.Put(source.context(), strconv.Itoa(i%keys), strconv.Itoa(i)+strings.Repeat("v", 100<<10)); err != nil {
				expect(w.T, "the database is full", errors.Is(err, rpctypes.ErrNoSpace), true)
				break
			}
		}
		want, _ = source.contents()
		defer source.process.Stop(0)
		return w.saveInBucket(source).exits(0), want
	}

	for _, version := range []string{v35, v36, v37} {
		history, want := full(version, 10)
		m := newMember(w.T)
		w.restore(history, m, version, "--quota="+quota).exits(0)
		got, _ := m.start(version, "--quota-backend-bytes="+quota).contents()
		expect(w.T, "keys and values", got, want)
		m.fill(3, 100<<10)
		m.expectWritableWithNoAlarm()
		m.process.Stop(0)
	}

	live, want := full(v37, 1000)
	m := newMember(w.T)
	w.restore(live, m, v37, "--quota=1048576").fails("raise quota-backend-bytes to")
	expect(w.T, "the volume", files(w.T, m.volume), nil)
	w.restore(live, m, v37).exits(0)
	got, _ := m.start(v37).contents()
	expect(w.T, "keys and values", got, want)
	m.expectWritableWithNoAlarm()
}

func restoreAsksAboutCorruption(w *jobEnv) {
	source := newMember(w.T).start(v37)
	alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_CORRUPT}
	must.Have(pb.NewMaintenanceClient(source.client.ActiveConnection()).Alarm(source.context(), alarm))(w.T)
	source.process.Stop(waitTimeout)
	location := w.stored("db", must.Have(os.ReadFile(datadir.Database(source.dataDir)))(w.T))

	m := newMember(w.T)
	w.restore(location, m, v37).fails("CORRUPT alarm", "allow_corrupt=true")
	w.restore(location+"&allow_corrupt=true", m, v37).exits(0)
	m.start(v37).expectWritableWithNoAlarm()

	h := newIdleHost(w.T, v37, "", "")
	expect(w.T, "the command refuses", strings.Contains(h.restore(2, source.dataDir), "CORRUPT alarm"), true)
	expect(w.T, "the command tells of the alarm", strings.Contains(h.restore(0, source.dataDir, "--force"), "CORRUPT alarm is cleared"), true)
	h.start(v37).expectWritableWithNoAlarm()
}

func restoreAddsAdminUsers(w *jobEnv) {
	for _, version := range []string{v35, v37} {
		source := newMember(w.T).start(version)
		source.fill(3, 10)
		want, _ := source.contents()
		for _, user := range []string{"root", "app"} {
			must.Have(source.client.UserAdd(source.context(), user, "password"))(w.T)
		}
		must.Have(source.client.RoleAdd(source.context(), "root"))(w.T)
		must.Have(source.client.UserGrantRole(source.context(), "root", "root"))(w.T)
		must.Have(source.client.AuthEnable(source.context()))(w.T)
		w.saveInBucket(source).fails(`"m"`, "root")
		source.process.Stop(waitTimeout)

		m := newMember(w.T)
		w.restore(w.stored(version, must.Have(os.ReadFile(datadir.Database(source.dataDir)))(w.T)), m, version, "--admin=m", "--admin=app").exits(0)
		got, _ := m.start(version).contents()
		expect(w.T, "keys and values", got, want)
		expect(w.T, "auth is on", must.Have(m.client.AuthStatus(m.context()))(w.T).Enabled, true)
		expect(w.T, "the roles of a user that was there", must.Have(m.client.UserGet(m.context(), "app"))(w.T).Roles, nil)
		w.saveInBucket(m).exits(0)
		m.process.Stop(0)

		said := newIdleHost(w.T, version, "", "").restore(0, source.dataDir)
		expect(w.T, "the command lets the API server in", strings.Contains(said, "role root: kube-apiserver-etcd-client"), true)
	}
}

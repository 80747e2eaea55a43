package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// newMemberHost returns a host whose manifest says which member it runs, as kubeadm's does.
func newMemberHost(t *testing.T) *host {
	t.Parallel()
	h := newHost(t)
	h.original = strings.Replace(h.original, "    - --data-dir", "    - --name=one\n    - --initial-advertise-peer-urls="+h.journal.Member.Peer.PeerURL+"\n    - --data-dir", 1)
	h.write(h.manifestPath(etcdFile), h.original)
	return h
}

// snapshotBy writes the snapshot of an empty cluster at the given version, and returns its path.
func (h *host) snapshotBy(clusterVersion string) string {
	path := filepath.Join(h.t.TempDir(), "snapshot.db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	h.must(err)
	h.must(db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{"key", "meta", "members", "members_removed", "cluster"} {
			_, err := tx.CreateBucket([]byte(name))
			h.must(err)
		}
		return tx.Bucket([]byte("cluster")).Put([]byte("clusterVersion"), []byte(clusterVersion))
	}))
	h.must(db.Close())
	pages, err := os.ReadFile(path)
	h.must(err)
	digest := sha256.Sum256(pages)
	h.write(path, string(pages)+string(digest[:]))
	return path
}

func (h *host) restore(wanted Recovery) (Recovered, error) {
	wanted.Progress = func(string) {}
	return Restore(h.t.Context(), h.Options, wanted)
}

func (h *host) dataFiles() []string {
	names, err := filepath.Glob(filepath.Join(h.DataDir, "*"))
	h.must(err)
	return names
}

func TestRestoreRefusesBeforeItTouchesAnything(t *testing.T) {
	for want, spoil := range map[string]func(*host, *Recovery){
		"cut short":           func(h *host, r *Recovery) { h.must(os.Truncate(r.Snapshot, 5000)) },
		"newer than 3.6.5":    func(h *host, r *Recovery) { r.Snapshot = h.snapshotBy("3.7.0") },
		"more than one minor": func(h *host, r *Recovery) { r.Snapshot = h.snapshotBy("3.4.0") },
		"add --peer one=":     func(_ *host, r *Recovery) { r.Peers = map[string]string{"two": "https://127.0.0.2:2380"} },
		"give --etcd-version": func(h *host, _ *Recovery) {
			h.write(h.manifestPath(etcdFile), strings.Replace(h.original, "3.6.5-1", "stable", 1))
		},
		"--wal-dir": func(h *host, _ *Recovery) {
			h.write(h.manifestPath(etcdFile), strings.Replace(h.original, "--snapshot-count=10000", "--wal-dir=/wal", 1))
		},
		"in place of etcd.yaml": func(h *host, _ *Recovery) { h.write(h.manifestPath("etcd.yaml.bak"), h.original) },
		"there is no ":          func(h *host, _ *Recovery) { h.must(os.Remove(h.manifestPath(etcdFile))) },
	} {
		t.Run(want, func(t *testing.T) {
			h := newMemberHost(t)
			wanted := Recovery{Snapshot: h.snapshotBy("3.6.0")}
			spoil(h, &wanted)
			manifest, data := h.manifest(etcdFile), h.dataFiles()
			if _, err := h.restore(wanted); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			expect(t, "the manifest", h.manifest(etcdFile), manifest)
			expect(t, "the data", h.dataFiles(), data)
			note, err := h.loadRestoreNote()
			h.must(err)
			expect(t, "the note", note, nil)
		})
	}
}

func TestRestoreEndsTheAgentsStepAndItsMemory(t *testing.T) {
	h := newMemberHost(t)
	h.beginRestart(config("3.7.4"))
	before := h.report(v1.EtcdMemberSpec{})
	expect(t, "the manifest in mid-step", h.manifest(etcdFile), "")

	done, err := h.restore(Recovery{Snapshot: h.snapshotBy("3.5.0")})
	h.must(err)
	expect(t, "the data", h.dataFiles(), []string{done.Aside, filepath.Join(h.DataDir, "member")})
	former, err := datadir.DataVersion(filepath.Join(done.Aside, "snap", "db"))
	h.must(err)
	expect(t, "the former data's version", former, "3.6")

	stale := &v1.Instruction{Sequence: 9, Task: v1.TaskRetire, Incarnation: before.Incarnation, ClusterID: "c1", MemberID: "a1"}
	after := h.report(v1.EtcdMemberSpec{Instruction: stale})
	expect(t, "the answer to an old instruction", after.Outcome, v1.OutcomeRefused)
	expect(t, "the cluster and the member", after.ClusterID+after.MemberID, "")
	expect(t, "the data's state", after.Data, v1.DataPresent)
	expect(t, "the sequence to come", h.journal.RestoredSequence, 1_000_000_000)
	expect(t, "the manifests", h.files(), []string{etcdFile})
	expectText(t, h.manifest(etcdFile), "etcd:3.6.5-1", "--initial-cluster-state=existing", done.Member.Token, "# tuned")
	aside, err := os.ReadFile(filepath.Join(h.restoreDir(done.Member.Token), "journal.json"))
	h.must(err)
	expectText(t, string(aside), before.Incarnation)

	h.boot(h.Options)
	expect(t, "the incarnation after a reboot", h.report(v1.EtcdMemberSpec{}).Incarnation, after.Incarnation)
}

func TestAnInterruptedRestoreIsFinishedByTheNext(t *testing.T) {
	h := newMemberHost(t)
	apiServer := "apiVersion: v1\nkind: Pod\nmetadata: {name: kube-apiserver, namespace: kube-system}\nspec:\n  containers:\n" +
		"  - {name: kube-apiserver, image: api, command: [kube-apiserver, --secure-port=" + strings.TrimPrefix(h.unusedURL(), "https://127.0.0.1:") + ", '--etcd-servers=https://127.0.0.1:2379']}\n"
	h.write(h.manifestPath(apiServerFile), apiServer)
	wanted, data := Recovery{Snapshot: h.snapshotBy("3.6.0")}, h.dataFiles()

	// An etcd that does not stop holds the first run up.
	stopEtcd, err := fsutil.TryLock(datadir.Database(h.DataDir), syscall.LOCK_EX)
	h.must(err)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	wanted.Progress = func(part string) {
		expectText(t, h.report(v1.EtcdMemberSpec{}).Error, "restore has not finished")
		if strings.HasPrefix(part, "Stopping") {
			interrupt()
		}
	}
	if _, err := Restore(ctx, h.Options, wanted); err == nil {
		t.Fatal("it finished while etcd held the data")
	}
	expect(t, "the manifests", h.files(), []string{stopFile})
	expect(t, "the data", h.dataFiles(), data)
	expectText(t, h.report(v1.EtcdMemberSpec{}).Error, "run it again")

	// The second has the data in place, and cannot write etcd's manifest.
	stopEtcd()
	blocker := fsutil.StagingPath(h.manifestPath(etcdFile))
	h.write(filepath.Join(blocker, "file"), "")
	if _, err := h.restore(wanted); err == nil {
		t.Fatal("it finished with no manifest")
	}
	h.must(os.RemoveAll(blocker))

	third, err := h.restore(wanted)
	h.must(err)
	expect(t, "it had finished already", third.Already, false)
	expect(t, "the data", h.dataFiles(), []string{third.Aside, filepath.Join(h.DataDir, "member")})
	expect(t, "the API server's manifest", h.manifest(apiServerFile), apiServer)
	expectText(t, h.manifest(etcdFile), third.Member.Token)
	expect(t, "the agent's complaint", h.report(v1.EtcdMemberSpec{}).Error, "")
}

func TestAHostNeverVotesTwiceUnderOneRestoredID(t *testing.T) {
	h := newMemberHost(t)
	wanted := Recovery{Snapshot: h.snapshotBy("3.6.0"), Attempt: 1}
	first, err := h.restore(wanted)
	h.must(err)
	data := h.dataFiles()
	again, err := h.restore(wanted)
	h.must(err)
	expect(t, "it had finished already", again.Already, true)
	expect(t, "the data", h.dataFiles(), data)

	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	_, err = h.restore(wanted)
	expectText(t, fmt.Sprint(err), "--attempt 2")
	wanted.Attempt = 2
	second, err := h.restore(wanted)
	h.must(err)
	expect(t, "the token is the same", second.Member.Token == first.Member.Token, false)
}

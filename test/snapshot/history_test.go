package snapshot

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/go-logr/logr"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

const backupID = "0123456789abcdef"

// backedUp is a member whose changes a real worker uploads.
type backedUp struct {
	*member
	worker *worker.Worker
	stop   func()
}

// point is what a member held at a moment that is in its backups.
type point struct {
	values   map[string]string
	revision int64
	time     string
}

func (m *member) credentials() (*tls.Config, error) {
	return pki.LoadClientTLS(filepath.Join(m.tlsDir, "ca.crt"), filepath.Join(m.tlsDir, "tls.crt"), filepath.Join(m.tlsDir, "tls.key"))
}

// backUp returns once the first snapshot is in the store.
func (m *member) backUp(url string, secret map[string]string, recipients ...string) backedUp {
	config := cluster.WorkerConfig{
		BackupID: backupID, ClusterID: m.clusterID, Endpoints: []string{m.clientURL}, URL: url, Recipients: recipients,
		Schedule: v1.ScheduleNever, ChangeInterval: time.Second, Retention: time.Hour,
	}
	b := backedUp{member: m, worker: worker.New(worker.Options{
		Config: func() (cluster.WorkerConfig, error) { return config, nil },
		Open: func(ctx context.Context, url string) (store.Store, error) {
			return store.Open(ctx, url, store.Credentials{Secret: secret})
		},
		TLS: m.credentials, SpoolDir: m.t.TempDir(), Log: logr.Discard(),
	})}
	ctx, cancel := context.WithCancel(m.t.Context())
	var running sync.WaitGroup
	running.Go(func() { b.worker.Run(ctx) })
	b.stop = func() { cancel(); running.Wait() }
	m.t.Cleanup(b.stop)
	b.uploaded()
	return b
}

// uploaded waits until the store has every write, and returns that point.
func (b backedUp) uploaded() (p point) {
	p.values, p.revision = b.contents()
	eventually(b.t, "the store has every write", func() bool { return b.worker.Report().Revision >= p.revision })
	p.time = time.Now().Format(time.RFC3339Nano)
	return p
}

func restoreTakesAnyPoint(w *jobEnv) {
	identity := must.Have(age.GenerateX25519Identity())(w.T)
	withKey := "--identity-dir=" + s3server.Mount(w, map[string]string{"key.txt": identity.String()})
	source := newMember(w.T).start(v36).backUp(w.url, w.secret, identity.Recipient().String())
	source.fill(20, 10)
	early := source.uploaded()
	must.Have(source.client.Delete(source.context(), "/key/1", clientv3.WithPrefix()))(w.T)
	late := source.uploaded()

	for _, tc := range []struct {
		url       string
		arguments []string
		want      point
	}{
		{w.url, []string{withKey, "--time=" + early.time}, early},
		{w.server.URL(w.prefix + "/" + backupID), []string{withKey, fmt.Sprint("--revision=", early.revision)}, early},
	} {
		m := newMember(w.T)
		w.restore(tc.url, m, v36, tc.arguments...).exits(0)
		expect(w.T, "the volume", files(w.T, m.volume), []string{"data"})
		w.restore(tc.url, m, v36, withKey).fails("holds data that is not from this snapshot")
		got, revision := m.start(v36).contents()
		expect(w.T, "keys and values", got, tc.want.values)
		expect(w.T, "the revision is above the source's", revision > late.revision+1_000_000_000, true)
		m.process.Stop(0)
	}

	// A Job that is repeated keeps what it has restored, although the newest point has moved.
	m := newMember(w.T)
	w.restore(w.url, m, v36, withKey).exits(0)
	source.fill(1, 10)
	source.uploaded()
	w.restore(w.url, m, v36, withKey).exits(0)
	got, _ := m.start(v36).contents()
	expect(w.T, "keys and values", got, late.values)

	for want, arguments := range map[string][]string{
		"identity":                         nil,
		"the nearest point":                {withKey, "--time=2020-01-01T00:00:00Z"},
		"holds no age identity":            {"--identity-dir=" + w.TempDir()},
		"give either --time or --revision": {withKey, "--time=" + early.time, "--revision=1"},
	} {
		m := newMember(w.T)
		w.restore(w.url, m, v36, arguments...).fails(want)
		expect(w.T, "the volume", files(w.T, m.volume), nil)
	}
}

func restoreShedsReplayedHistory(w *jobEnv) {
	const quota = 4 << 20
	source := newMember(w.T).start(v37).backUp(w.url, w.secret)
	for range 30 {
		source.fill(3, 100<<10)
	}
	want := source.uploaded()

	m := newMember(w.T)
	w.restore(w.url, m, v37, fmt.Sprint("--quota=", quota)).exits(0)
	expect(w.T, "the database is within half the quota", must.Have(os.Stat(datadir.Database(m.dataDir)))(w.T).Size() < quota/2, true)
	got, _ := m.start(v37, fmt.Sprint("--quota-backend-bytes=", quota)).contents()
	expect(w.T, "keys and values", got, want.values)
	m.fill(3, 100<<10)
	m.expectWritableWithNoAlarm()
}

// awaitQuorum waits until the host's etcd serves, and connects to it.
func (h *host) awaitQuorum() *member {
	credentials := must.Have(h.credentials())(h.t)
	observer := etcd.NewClient(credentials)
	defer observer.Close()
	eventually(h.t, h.name+" has a quorum", func() bool {
		answer := observer.Probe(h.t.Context(), h.clientURL)
		h.clusterID = answer.ClusterID
		return answer.HasQuorum && answer.ClusterVersion.Series() == answer.Version.Series()
	})
	client := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{h.clientURL}, TLS: credentials, Logger: zap.NewNop()}))(h.t)
	h.t.Cleanup(func() { _ = client.Close() })
	h.client = client
	return h.member
}

func expectSaid(t *testing.T, said string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(said, part) {
			t.Errorf("%q is missing from:\n%s", part, said)
		}
	}
}

func numberAfter(t *testing.T, said, words string) int64 {
	t.Helper()
	found := regexp.MustCompile(words + ` (\d+)`).FindStringSubmatch(said)
	if found == nil {
		t.Fatalf("no number follows %q in:\n%s", words, said)
	}
	return must.Have(strconv.ParseInt(found[1], 10, 64))(t)
}

func TestHostsAgreeOnAPointThatMoves(t *testing.T) {
	t.Parallel()
	backups, tlsDir := t.TempDir(), newMember(t).tlsDir
	must.Check(t, os.Link(filepath.Join(tlsDir, "tls.crt"), filepath.Join(tlsDir, "healthcheck-client.crt")))
	must.Check(t, os.Link(filepath.Join(tlsDir, "tls.key"), filepath.Join(tlsDir, "healthcheck-client.key")))
	a, b, c := newHost(t, "a", tlsDir), newHost(t, "b", tlsDir), newHost(t, "c", tlsDir)
	with := func(arguments ...string) []string {
		return append(arguments, backups, "--force", "--peer=a="+a.peerURL, "--peer=b="+b.peerURL, "--peer=c="+c.peerURL)
	}
	// A restore cannot stop an etcd that the kubelet is only about to start.
	b.awaitQuorum()
	c.awaitQuorum()
	old := a.awaitQuorum().backUp(backups, nil)
	old.fill(20, 10)
	want := old.uploaded()
	exact := fmt.Sprint("--revision=", want.revision)

	expectSaid(t, a.restore(2, with("--time=1s")...), "another moment on each node", "use --time 20")
	expectSaid(t, a.restore(2, with()...), "still accepts writes", fmt.Sprintf("add --revision %d on every node", want.revision))
	old.stop()
	a.restore(0, with(exact)...)
	expectSaid(t, b.restore(0, with()...), fmt.Sprintf("Add --revision %d there", want.revision))

	// Two hosts are a quorum, and their cluster is backed up before the last host is restored.
	restored := a.awaitQuorum().backUp(backups, nil)
	expectSaid(t, c.restore(2, with()...), "add the --revision that it printed")
	c.restore(0, with(exact)...)
	for _, h := range []*host{b, c} {
		got, revision := h.awaitQuorum().contents()
		expect(t, "the cluster of "+h.name, h.clusterID, restored.clusterID)
		expect(t, "keys and values on "+h.name, got, want.values)
		expect(t, "the revision on "+h.name, revision, want.revision+1_000_000_000)
		expectSaid(t, h.restore(0, with(exact)...), "Nothing changed")
	}

	// Only the backups tell a new machine what the restored cluster has served.
	said := newIdleHost(t, v36, "", "").restore(0, backups, exact)
	expect(t, "the revision on a new machine", numberAfter(t, said, "continues from revision"), want.revision+2_000_000_000)
}

func TestARepeatedRestoreKeepsItsPoint(t *testing.T) {
	t.Parallel()
	backups := t.TempDir()
	source := newMember(t).start(v36).backUp(backups, nil)
	source.fill(5, 10)
	first := source.uploaded()
	source.fill(5, 10)
	second := source.uploaded()
	source.fill(1, 10)
	source.uploaded()

	for _, relative := range []bool{true, false} {
		h, arguments, want := newIdleHost(t, v36, "", ""), []string{backups}, source.uploaded().revision
		if relative {
			ago := time.Since(must.Have(time.Parse(time.RFC3339, first.time))(t))
			arguments = append(arguments, "--time="+ago.String())
		}
		// The first run has the data in place, and cannot write etcd's manifest.
		blocker := filepath.Join(h.manifestsDir, ".etcdplan-etcd.yaml")
		must.Check(t, errors.Join(os.Mkdir(blocker, 0o700), os.WriteFile(filepath.Join(blocker, "file"), nil, 0o600)))
		expectSaid(t, h.restore(2, arguments...), "Starting etcd")
		must.Check(t, os.RemoveAll(blocker))
		origin := filepath.Join(h.dataDir, "member", "restored-from")
		token := string(must.Have(os.ReadFile(origin))(t))

		// Meanwhile, the newest point and the time ago both move past more writes.
		for range 2 {
			source.fill(1, 10)
			source.uploaded()
		}
		said := h.restore(0, arguments...)
		expectSaid(t, said, "with the token "+token)
		expect(t, "the data directory", files(t, h.dataDir), []string{"member"})
		if got := numberAfter(t, said, "at revision"); relative {
			expect(t, "the revision is of that time", got >= first.revision && got <= second.revision, true)
		} else {
			expect(t, "the revision", got, want)
		}
	}
}

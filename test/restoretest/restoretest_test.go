// Package restoretest_test runs restore tests on the backups of real etcd.
package restoretest_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/go-logr/logr"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/restoretest"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
	etcdclient "github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

var versions = map[string]string{"3.5": "3.5.36", "3.6": "3.6.17", "3.7": "3.7.4"}

// run runs a test, and checks that it leaves nothing behind.
func run(t *testing.T, options restoretest.Options) v1.RestoreTest {
	t.Helper()
	options.ScratchDir = t.TempDir()
	if options.Etcd == nil {
		options.Etcd = func(ctx context.Context, version string) (string, error) {
			return must.Have(etcdbin.Open())(t).Ensure(ctx, versions[version])
		}
	}
	result := restoretest.Run(t.Context(), options)
	if left := must.Have(os.ReadDir(options.ScratchDir))(t); len(left) > 0 || result.Time.IsZero() {
		t.Errorf("the test has left %v, and its result is %+v", left, result)
	}
	return result
}

func expect(t *testing.T, result v1.RestoreTest, passed bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if result.Passed != passed || !strings.Contains(result.Message, part) {
			t.Errorf("got %+v, want passed=%t and %q", result, passed, part)
		}
	}
}

// backUp runs the real worker until the bucket has the cluster's revision, before and after change.
func backUp(t *testing.T, c *workertest.Cluster, recipients []string, change func()) (dir string, revision int64) {
	dir, config := t.TempDir(), c.Config("s3://backups/etcd")
	config.Recipients = recipients
	w := worker.New(worker.Options{
		Config: func() (cluster.WorkerConfig, error) { return config, nil }, TLS: func() (*tls.Config, error) { return c.TLS, nil },
		Open:     func(context.Context, string) (store.Store, error) { return store.Dir(dir), nil },
		SpoolDir: t.TempDir(), Log: logr.Discard(), Limits: worker.Limits{Hash: 100 * time.Millisecond, Cure: 100 * time.Millisecond},
	})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	for _, step := range []func(){func() {}, change} {
		step()
		revision = must.Have(c.Client.Get(ctx, "any"))(t).Header.Revision
		workertest.Eventually(t, "the bucket is current", func() bool { return w.Report().Revision >= revision })
	}
	return dir, revision
}

func TestAWorkersBackupPassesOnEachMinor(t *testing.T) {
	for series, version := range versions {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			c, ctx := workertest.New(t, version, 1).Start(), t.Context()
			must.Have(c.Client.RoleAdd(ctx, "root"))(t)
			must.Have(c.Client.UserAddWithOptions(ctx, "root", "", &clientv3.UserAddOptions{NoPassword: true}))(t)
			must.Have(c.Client.UserGrantRole(ctx, "root", "root"))(t)
			must.Have(c.Client.AuthEnable(ctx))(t)
			c.Put("compacted")
			must.Have(c.Client.Compact(ctx, c.Put("compacted")))(t)
			alarm := func(action pb.AlarmRequest_AlarmAction) {
				request := &pb.AlarmRequest{Action: action, MemberID: c.Members[0].ID(), Alarm: pb.AlarmType_NOSPACE}
				must.Have(pb.NewMaintenanceClient(c.Client.ActiveConnection()).Alarm(ctx, request))(t)
			}
			c.Put("before")
			alarm(pb.AlarmRequest_ACTIVATE)

			dir, revision := backUp(t, c, nil, func() {
				alarm(pb.AlarmRequest_DEACTIVATE)
				must.Have(c.Client.Compact(ctx, c.Put("before")))(t)
				must.Have(c.Client.Delete(ctx, "compacted"))(t)
				c.Put("leased", clientv3.WithLease(must.Have(c.Client.Grant(ctx, 600))(t).ID))
			})
			var result v1.RestoreTest
			workertest.Eventually(t, "the last revision's hash is compared", func() bool {
				result = run(t, restoretest.Options{Source: dir})
				return !result.Passed || result.HashRevision == revision
			})
			expect(t, result, true, fmt.Sprintf("restored revision %d, and it matches the source's hash at revision %[1]d", revision))
			if result.Revision != revision || result.DigestsOnly || result.Duration.Duration <= 0 {
				t.Errorf("the result is %+v", result)
			}
		})
	}
}

func TestEncryptedBackups(t *testing.T) {
	t.Parallel()
	c, identity := workertest.New(t, versions["3.6"], 1).Start(), must.Have(age.GenerateX25519Identity())(t)
	c.Put("before")
	dir, revision := backUp(t, c, []string{identity.Recipient().String()}, func() { c.Put("after") })

	expect(t, run(t, restoretest.Options{Source: dir, Identities: []age.Identity{identity}}), true, "matches the source's hash")
	wrong := []age.Identity{must.Have(age.GenerateX25519Identity())(t)}
	expect(t, run(t, restoretest.Options{Source: dir, Identities: wrong, Encrypted: true}), false, "is encrypted for other keys")
	for _, known := range []bool{false, true} {
		result := run(t, restoretest.Options{Source: dir, Encrypted: known})
		expect(t, result, true, "checked only the digests", "no hash was compared")
		if !result.DigestsOnly || result.HashRevision != 0 || result.Revision != revision {
			t.Errorf("the result is %+v", result)
		}
	}

	flipAByte(t, must.Have(filepath.Glob(filepath.Join(dir, "*/*/*.snapshot")))(t)[0])
	expect(t, run(t, restoretest.Options{Source: dir, Encrypted: true}), false, ".snapshot")
}

func flipAByte(t *testing.T, file string) {
	content := must.Have(os.ReadFile(file))(t)
	content[len(content)/3] ^= 1
	must.Check(t, os.Remove(file))
	must.Check(t, os.WriteFile(file, content, 0o600))
}

// history writes a backup by hand, so that it can differ from its source, and still have the right digests.
type history struct {
	*testing.T
	c      *workertest.Cluster
	dir    string
	writer backup.Writer
	at     backup.Position
	now    time.Time
}

func newHistory(t *testing.T, version string, began time.Time) *history {
	h := &history{T: t, c: workertest.New(t, version, 1).Start(), dir: t.TempDir(), now: began}
	h.writer = backup.Writer{History: backup.NewHistory("0123456789abcdef", h.c.ID, began)}
	h.c.Put("before")
	h.at = h.snapshot().Position
	return h
}

func (h *history) tick() time.Time {
	h.now = h.now.Add(10 * time.Millisecond)
	return h.now
}

func (h *history) saveFile() *os.File {
	file, stream := must.Have(os.Create(filepath.Join(h.TempDir(), "snapshot.db")))(h), must.Have(h.c.Client.Snapshot(h.Context()))(h)
	h.Cleanup(func() { _ = file.Close() })
	must.Have(io.Copy(file, stream))(h)
	must.Check(h, stream.Close())
	return file
}

func (h *history) snapshot() *backup.Snapshot {
	snapshot := must.Have(h.writer.Snapshot(h.saveFile(), h.tick()))(h)
	must.Check(h, snapshot.Put(h.Context(), store.Dir(h.dir)))
	return snapshot
}

func (h *history) segment(fill func(*backup.SegmentWriter)) {
	var body bytes.Buffer
	segment := must.Have(h.writer.Segment(&body, h.at))(h)
	fill(segment)
	object, end, err := segment.Close(h.tick())
	must.Check(h, err)
	h.at = end
	must.Check(h, store.Dir(h.dir).Put(h.Context(), object.Name, &body))
}

// put writes a key in the source, and stores another value for it in the backup, unless forged is empty. The key has
// a lease of one second in the backup.
func (h *history) put(forged string) {
	lease := must.Have(h.c.Client.Grant(h.Context(), 600))(h).ID
	ctx, cancel := context.WithCancel(h.Context())
	defer cancel()
	event := (<-h.c.Client.Watch(ctx, "after", clientv3.WithRev(h.c.Put("after", clientv3.WithLease(lease))))).Events[0]
	if forged != "" {
		event.Kv.Value = []byte(forged)
	}
	h.segment(func(segment *backup.SegmentWriter) {
		must.Check(h, segment.Event(event, h.tick()))
		segment.Lease(int64(lease), 1)
	})
}

func (h *history) hash() {
	sum := must.Have(h.c.Client.HashKV(h.Context(), h.c.Endpoints()[0], h.at.Revision))(h).Hash
	h.segment(func(segment *backup.SegmentWriter) {
		must.Check(h, segment.Hash(backup.Hash{Kind: backup.HashKV, Revision: h.at.Revision, Sum: sum}))
	})
}

func TestAnAlteredValueFailsOnEachMinor(t *testing.T) {
	for series, version := range versions {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			h := newHistory(t, version, time.Now().Add(-time.Hour))
			h.put("")
			h.hash()
			expect(t, run(t, restoretest.Options{Source: h.dir}), true, "matches the source's hash at revision 3")
			h.put("altered")
			h.hash()
			result := run(t, restoretest.Options{Source: h.dir})
			expect(t, result, false, "does not match the source's hash at revision 4")
			must.Equal(t, result.HashRevision, 0)
		})
	}
}

func TestWhatATestCannotProve(t *testing.T) {
	t.Parallel()
	h := newHistory(t, versions["3.6"], time.Now().Add(-time.Hour))
	for _, source := range []string{h.dir, h.saveFile().Name()} {
		result := run(t, restoretest.Options{Source: source})
		expect(t, result, true, "no hash was compared")
		must.Equal(t, result.HashRevision, 0)
	}
	h.put("")
	expect(t, run(t, restoretest.Options{Source: h.dir}), false, "no hash was compared")

	second := h.snapshot()
	h.put("")
	h.hash()
	expect(t, run(t, restoretest.Options{Source: h.dir, InPod: true}), true, "matches the source's hash")
	expect(t, run(t, restoretest.Options{Source: h.dir, InPod: true, Size: 1 << 50}), false, "the kubelet evicts pods")
	expect(t, run(t, restoretest.Options{Source: h.dir, Size: 1 << 50}), false, "lacks the space")
	expect(t, run(t, restoretest.Options{Source: h.dir, Version: "3.5.36"}), false, "taken by etcd 3.6")
	expect(t, run(t, restoretest.Options{Source: filepath.Join(h.dir, "missing")}), false, "missing")
	expect(t, run(t, restoretest.Options{Source: h.dir, Etcd: script(t, "echo no such flag >&2; exit 1")}), false, "etcd does not start", "no such flag")

	flipAByte(t, filepath.Join(h.dir, second.Object.Name))
	expect(t, run(t, restoretest.Options{Source: h.dir}), false, second.Object.Name, "can still be reached")
	flipAByte(t, must.Have(filepath.Glob(filepath.Join(h.dir, "*/*/*/*-4.changes")))(t)[0])
	expect(t, run(t, restoretest.Options{Source: h.dir}), false, "-4.changes", "the nearest point")
}

func script(t *testing.T, body string) func(context.Context, string) (string, error) {
	path := filepath.Join(t.TempDir(), "etcd")
	return func(context.Context, string) (string, error) {
		// A process that another test forks meanwhile would hold the file open for writing, and then it could not be run.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		return path, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o700)
	}
}

func TestANewSnapshotsHashIsAwaited(t *testing.T) {
	t.Parallel()
	h := newHistory(t, versions["3.7"], time.Now())
	h.put("")
	results := make(chan v1.RestoreTest)
	go func() { results <- run(t, restoretest.Options{Source: h.dir}) }()
	select {
	case result := <-results:
		t.Fatalf("the test has not waited: %+v", result)
	case <-time.After(2 * time.Second):
	}
	h.hash()
	expect(t, <-results, true, "matches the source's hash")
}

func TestLeasesThatExpireSpoilNoComparison(t *testing.T) {
	t.Parallel()
	h := newHistory(t, versions["3.6"], time.Now().Add(-time.Hour))
	h.put("")
	h.hash()

	// The script keeps etcd on another port, where the restore test does not look, until the lease has expired.
	url, signals := "https://127.0.0.1:"+freeports.Reserve(t, 1)[0], t.TempDir()
	started, expired := filepath.Join(signals, "started"), filepath.Join(signals, "expired")
	etcd := script(t, fmt.Sprintf(`%[1]q "$@" --listen-client-urls=%s & ln -s "$PWD" %q; until [ -e %q ]; do sleep 0.1; done; kill $!; wait; exec %[1]q "$@"`,
		must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), versions["3.6"]))(t), url, started, expired))
	results := make(chan v1.RestoreTest, 1)
	go func() { results <- run(t, restoretest.Options{Source: h.dir, Etcd: etcd}) }()
	workertest.Eventually(t, "the lease has expired", func() bool {
		credentials, err := workertest.LoadTLS(started)
		if err != nil {
			return false
		}
		link := etcdclient.Dial(t.Context(), credentials, url)
		defer link.Close()
		return link.Status.Revision > h.at.Revision
	})
	must.Check(t, os.WriteFile(expired, nil, 0o600))
	expect(t, <-results, true, "restored revision 3, and it matches the source's hash at revision 3")
}

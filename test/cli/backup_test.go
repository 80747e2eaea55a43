package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// withoutCloud keeps the command from finding this machine's own credentials, and from looking for an identity.
func (u *user) withoutCloud() *user {
	u.env = slices.DeleteFunc(u.env, func(variable string) bool { return strings.HasPrefix(variable, "AWS_") })
	u.env = append(u.env, "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
	return u
}

// identity saves a new age identity as an editor on Windows would, and returns its recipient.
func (u *user) identity(name string) string {
	identity := must.Have(age.GenerateX25519Identity())(u.t)
	u.write(name, "\ufeff# my key\r\n"+identity.String()+"\r\n")
	return identity.Recipient().String()
}

func (u *user) list(args ...string) (contents export.Contents) {
	u.t.Helper()
	r := u.run(0, append([]string{"backup", "list", "-o", "json"}, args...)...)
	u.check(json.Unmarshal([]byte(r.stdout), &contents))
	u.expect("the list has a null", strings.Contains(r.stdout, "null"), false)
	return contents
}

// exported runs an export, and returns the revision that the file really has.
func (u *user) exported(from string, args ...string) int64 {
	u.t.Helper()
	file := filepath.Join(u.t.TempDir(), "snapshot.db")
	r := u.run(0, append([]string{"backup", "export", from, file}, args...)...)
	db := must.Have(source.Open(file, u.t.TempDir()))(u.t)
	u.expectText(r.stdout, fmt.Sprintf("Exported revision %d, as of ", db.Revision))
	u.expect("the file's mode", must.Have(os.Stat(file))(u.t).Mode().Perm(), os.FileMode(0o600))
	u.expect("the cluster of a file that a user has named", u.list(file).Snapshots[0].ClusterID, "")
	u.expect("files beside it", len(must.Have(os.ReadDir(filepath.Dir(file)))(u.t)), 1)
	return db.Revision
}

// objects returns the content of each file below a directory, by its relative name.
func (u *user) objects(dir string) map[string][]byte {
	objects, root := map[string][]byte{}, os.DirFS(filepath.Join(u.dir, dir))
	u.check(fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			objects[name], err = fs.ReadFile(root, name)
		}
		return err
	}))
	return objects
}

// hasData reports whether a file below a directory is not empty. Files may come and go meanwhile.
func (u *user) hasData(dir string) (found bool) {
	u.check(filepath.Walk(filepath.Join(u.dir, dir), func(_ string, info fs.FileInfo, err error) error {
		found = found || (err == nil && !info.IsDir() && info.Size() > 0)
		return nil
	}))
	return found
}

func (h held) orders() (orders []string) {
	client := h.client()
	defer func() { _ = client.Close() }()
	for _, pair := range must.Have(client.Get(h.t.Context(), "/orders/", clientv3.WithPrefix()))(h.t).Kvs {
		orders = append(orders, fmt.Sprintf("%s=%s@%d", pair.Key, pair.Value, pair.ModRevision))
	}
	return orders
}

func TestDeletedKeysComeBack(t *testing.T) {
	t.Parallel()
	u := newUser(t).withoutCloud()
	var requests atomic.Int64
	bucket := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer bucket.Close()
	// With this interval, changes reach the backups only because of a snapshot, or because the rehearsal ends.
	h := u.hold(u.plan("a.yaml", lone, on36, fmt.Sprintf("snapshots: {url: 's3://backups/etcd?endpoint=%s', secretRef: {name: bucket}, changeInterval: 1h, "+
		"encryption: {recipients: [%s]}}", bucket.URL, u.identity("key.txt"))))
	const live, backups, key = "--kubeconfig=held/kubeconfig", "held/backups", "--identity=key.txt"

	var asking sync.WaitGroup
	for range 2 {
		asking.Go(func() {
			said, err := u.command("backup", "now", live).CombinedOutput()
			u.expect("backup now", err, nil)
			u.expectText(string(said), "Saved and verified", filepath.Join(u.dir, backups))
		})
	}
	asking.Wait()
	u.expectText(u.run(0, "status", live).stdout, "The bucket has snapshots and changes since 20", "Last snapshot: 20")
	u.expect("the plan has a range, and several snapshots", []any{len(u.list(live).Ranges), len(u.list(live).Snapshots) > 1}, []any{1, true})

	var written int64
	client := h.client()
	for i := range 5 {
		written = must.Have(client.Put(t.Context(), fmt.Sprint("/orders/", i), "a secret value"))(t).Header.Revision
	}
	orders := h.orders()
	deleted := must.Have(client.Delete(t.Context(), "/orders/", clientv3.WithPrefix()))(t).Header.Revision
	u.check(client.Close())
	ended := time.Now()
	u.check(h.cmd.Process.Signal(os.Interrupt))
	u.check(h.cmd.Wait())
	u.expect("requests to the plan's bucket", requests.Load(), 0)

	span := u.list(backups).Ranges[0]
	u.expect("the last revision", span.ToRevision, deleted)
	u.expectText(u.run(0, "backup", "list", backups).stdout, "RESTORABLE FROM", fmt.Sprintf("%d to %d\n", span.FromRevision, deleted), ".snapshot\n")
	before := fmt.Sprint("--revision=", written)
	u.expect("the newest point", u.exported(backups, key), deleted)
	// A revision has the time at which the worker saw it, and that can be after etcd's answer to the client.
	u.expect("the range ends before the stop", span.ToTime.Before(ended.Truncate(time.Millisecond)), false)
	u.expect("the last moment", u.exported(backups, key, "--time="+span.ToTime.Format(time.RFC3339Nano)), deleted)
	u.expect("a revision", u.exported(backups, key, before), written)
	u.expect("the first time", u.exported(backups, key, "--time="+span.FromTime.Local().Format(time.RFC3339Nano)), span.FromRevision)
	u.expect("one object", u.exported(u.list(backups).Snapshots[0].Location, key), span.FromRevision)

	u.expectText(u.run(0, "backup", "test", backups, key).stdout, "The test passed in", fmt.Sprint("restored revision ", deleted), "hash")
	u.expectText(u.run(0, "backup", "test", backups, "-o", "json").stdout, `"passed": true`, `"digestsOnly": true`)

	other := newUser(t).withoutCloud()
	restored := other.hold("--snapshot", filepath.Join(u.dir, backups), before, "--identity", filepath.Join(u.dir, "key.txt"), other.plan("b.yaml", lone, on36))
	u.expect("the orders", restored.orders(), orders)
	u.expectText(restored.read("held.log"), fmt.Sprintf("The cluster starts from revision %d, as of ", written))
	// That plan has no bucket.
	u.expectText(other.run(0, "backup", "now", live).stdout, "main-1:"+filepath.Join(other.dir, "held"))
	snapshots := other.list(live).Snapshots
	u.expect("a member's snapshot", other.exported(strings.TrimPrefix(snapshots[len(snapshots)-1].Name, "main-1:")), snapshots[len(snapshots)-1].Revision)
	u.check(restored.cmd.Process.Signal(os.Interrupt))
	u.check(restored.cmd.Wait())
	other.expectNoTemporaryFiles()

	u.expectBadInputToBeNamed(span)
	u.expectABucketToWork(written)
	u.expectAStoreToWork(storeserver.GCS(t), written)
	u.expectAStoreToWork(storeserver.Azure(t), written)
	u.expectNoTemporaryFiles()
}

func (u *user) expectBadInputToBeNamed(span export.Range) {
	const backups, key = "held/backups", "--identity=key.txt"
	u.identity("other.txt")
	u.write("taken.db", "mine")
	objects, last := u.objects(backups), ""
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if u.write("damaged/"+name, string(objects[name])); strings.HasSuffix(name, fmt.Sprintf("-%d.changes", span.ToRevision)) && last == "" {
			last = name
		}
	}
	u.write("damaged/"+last, string(objects[last][:len(objects[last])-1]))

	out := filepath.Join(u.mkdir("out"), "snapshot.db")
	for _, bad := range []struct{ args, says []string }{
		{[]string{backups, out}, []string{"identity"}},
		{[]string{backups, out, "--identity=other.txt"}, []string{"identit"}},
		{[]string{backups, out, "--identity=a.yaml"}, []string{"a.yaml holds no age identity"}},
		{[]string{backups, out, "--identity=AGE-SECRET-KEY-1ABC"}, []string{"the name of a file"}},
		{[]string{backups, out, key, "--time=48h"}, []string{"outside the backups", fmt.Sprint("the nearest point that can be restored is revision ", span.FromRevision)}},
		{[]string{backups, out, key, "--revision=99999999"}, []string{fmt.Sprint("the nearest point that can be restored is revision ", span.ToRevision)}},
		{[]string{backups, out, key, "--time="}, []string{"--time"}},
		{[]string{"damaged", out, key}, []string{last, "the nearest point"}},
		{[]string{"missing", out}, []string{"missing"}},
		{[]string{backups, "taken.db", key}, []string{"exists already"}},
		{[]string{out, "s3://backups"}, []string{"comes after SOURCE"}},
		{[]string{"s3://user:password@backups/etcd", out}, []string{"cannot hold credentials"}},
	} {
		r := u.run(2, append([]string{"backup", "export"}, bad.args...)...)
		u.expectText(r.stderr, bad.says...)
		u.expect("a secret is quoted", strings.Contains(r.stderr, "password") || strings.Contains(r.stderr, "KEY-1"), false)
		u.expect("files left by "+fmt.Sprint(bad.args), len(must.Have(os.ReadDir(filepath.Dir(out)))(u.t)), 0)
	}
	u.expect("the existing file", string(must.Have(os.ReadFile(filepath.Join(u.dir, "taken.db")))(u.t)), "mine")
	u.expectText(u.run(1, "backup", "test", "damaged", key).stdout, "The test failed", last)
	u.expectText(u.run(2, "backup", "test", "missing").stderr, "missing")
	u.expectText(u.run(2, "rehearse", "--snapshot", backups, key, "--time=48h", "a.yaml").stderr, "the nearest point")
	u.expectText(u.run(2, "rehearse", "--time=10m", "a.yaml").stderr, "need --snapshot")
	u.expectText(u.run(2, "backup", "nwo").stderr, "not one of now, list, export and test")
}

func (u *user) expectABucketToWork(revision int64) {
	server := s3server.StartSeaweedFS(u.t, "127.0.0.1")
	url, mounted := server.URL("etcd"), "--credentials-dir="+s3server.Mount(u.t, server.Secret())
	bucket := must.Have(store.Open(u.t.Context(), url, store.Credentials{Secret: server.Secret()}))(u.t)
	defer bucket.Close()
	for name, content := range u.objects("held/backups") {
		u.check(bucket.Put(u.t.Context(), name, bytes.NewReader(content)))
	}

	u.expect("the last revision in the bucket", u.list(url, mounted).Ranges[0].ToRevision, u.list("held/backups").Ranges[0].ToRevision)
	u.expectText(u.run(2, "backup", "list", server.URL("other"), mounted).stderr, "holds no backups")
	u.env = append(u.env, "AWS_CA_BUNDLE="+u.write("ca.crt", string(server.CAPEM)))
	u.expectText(u.run(2, "backup", "list", url).stderr, "AWS_ACCESS_KEY_ID")
	u.env = append(u.env, "AWS_ACCESS_KEY_ID="+server.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+server.SecretAccessKey)
	u.expect("a revision from the bucket", u.exported(url, "--identity=key.txt", fmt.Sprint("--revision=", revision)), revision)
}

// expectAStoreToWork always gives the command keys, so that it never looks for a cloud identity.
func (u *user) expectAStoreToWork(server storeserver.Server, revision int64) {
	bucket := server.Open(u.t, "etcd")
	for name, content := range u.objects("held/backups") {
		u.check(bucket.Put(u.t.Context(), name, bytes.NewReader(content)))
	}
	const key = "--identity=key.txt"
	url, mounted := server.URL("etcd"), "--credentials-dir="+s3server.Mount(u.t, server.Secret)
	listed := u.list(url, mounted)
	u.expect("the last revision in "+url, listed.Ranges[0].ToRevision, u.list("held/backups").Ranges[0].ToRevision)
	u.expect("a revision from "+url, u.exported(listed.Ranges[0].Location, mounted, key, fmt.Sprint("--revision=", revision)), revision)
	u.expect("one object from "+url, u.exported(listed.Snapshots[0].Location, mounted, key), listed.Snapshots[0].Revision)
	u.expectText(u.run(0, "backup", "test", url, mounted, key).stdout, "The test passed in", "hash")
	u.expectText(u.run(2, "backup", "list", server.URL("other"), mounted).stderr, "holds no backups")
	server.Bucket = "missing"
	u.expectText(u.run(2, "backup", "list", server.URL("etcd"), mounted).stderr, "missing")
}

func TestARehearsalsBackupsHaveItsLastWrites(t *testing.T) {
	t.Parallel()
	u := newUser(t).withoutCloud()
	plan := u.plan("a.yaml", lone, on35, "snapshots: {url: 's3://backups/etcd?endpoint=http://127.0.0.1:1', secretRef: {name: bucket}}")
	writes := u.stages(u.run(0, "rehearse", "-o", "json", "--dir", "kept", plan))[0].Writes
	// A new cluster is at revision 1, and each write adds one.
	if got := u.exported("kept/backups"); got < int64(1+writes.Acknowledged) {
		t.Errorf("the backups end at revision %d, after %d writes", got, writes.Acknowledged)
	}
}

func TestASignalLeavesNoFile(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args []string
		code int
	}{
		"export":   {[]string{"backup", "export", "SOURCE", "out/snapshot.db"}, 2},
		"test":     {[]string{"backup", "test", "SOURCE"}, 2},
		"rehearse": {[]string{"rehearse", "--snapshot", "SOURCE", "a.yaml"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t).withoutCloud()
			u.env = append(u.env, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key")
			u.plan("a.yaml", lone, on35)
			u.mkdir("out")
			// The store sends the start of a snapshot, and then stalls.
			bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Length", fmt.Sprint(8<<20))
				if r.Method == http.MethodGet {
					_, _ = w.Write(make([]byte, 1<<20))
					<-r.Context().Done()
				}
			}))
			t.Cleanup(bucket.Close)
			test.args[slices.Index(test.args, "SOURCE")] = "s3://backups/snapshot.db?endpoint=" + bucket.URL
			cmd := u.command(test.args...)
			u.check(cmd.Start())
			u.eventually("a part of the snapshot on disk", func() bool { return u.hasData("out") || u.hasData("tmp") })

			u.check(cmd.Process.Signal(syscall.SIGTERM))
			_ = cmd.Wait() // the exit code is checked
			u.expect("the exit code", cmd.ProcessState.ExitCode(), test.code)
			u.expect("files beside the export", len(must.Have(os.ReadDir(filepath.Join(u.dir, "out")))(t)), 0)
			u.expectNoTemporaryFiles()
		})
	}
}

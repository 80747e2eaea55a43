package snapshot

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"filippo.io/age"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

func saveChecksItsMember(w *jobEnv) {
	m := newMember(w.T).start(v37)
	stranger, untrusted := *m, *m
	stranger.clusterID, untrusted.tlsDir = "c1", newMember(w.T).tlsDir
	w.saveInBucket(&stranger).fails("is a member of cluster "+m.clusterID, "not c1")
	w.saveInBucket(&untrusted).fails("fails the TLS handshake")
	w.save(m).fails("either --dir or --url")
	m.process.Stop(0)
	w.saveInBucket(m).fails("does not answer")
	w.expectObjects()
}

func saveInADirectory(w *jobEnv) {
	m := newMember(w.T).start(v36)
	dir := filepath.Join(m.volume, "snapshots")
	w.save(m, "--dir="+dir).exits(0)
	for _, name := range []string{".partial-123", m.clusterID + "-mine.db"} {
		must.Check(w.T, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}

	second, third := w.save(m, "--dir="+dir).exits(0), w.save(m, "--dir="+dir).exits(0)
	must.Check(w.T, snapshot.Verify(third))
	expect(w.T, "files", files(w.T, dir), []string{filepath.Base(second), filepath.Base(third), m.clusterID + "-mine.db"})
}

func pruningLeavesOthersObjects(w *jobEnv) {
	others := []string{
		"/" + strings.Replace(named(1), "c1", "c12", 1), "/" + strings.Replace(named(1), "c1", "ac1", 1), "/c1-by-hand.db",
		"/" + named(1) + ".bak", "/deeper/" + named(1), "/c1-deeper/" + named(1), "-sibling/" + named(1), named(1),
	}
	for _, key := range slices.Concat(others, []string{"/" + named(2), "/" + named(3), "/" + named(4)}) {
		w.put(w.prefix+key, []byte("kept"))
	}
	// Some stores reject the SDK's checksums.
	strict := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		for name := range request.Header {
			if strings.Contains(name, "Checksum") || name == "X-Amz-Trailer" {
				response.WriteHeader(http.StatusNotImplemented)
				return true
			}
		}
		return false
	})
	strict.upload(w.synthetic(named(5), multipart)).exits(0)
	w.expectObjects(slices.Concat(others, []string{"/" + named(4), "/" + named(5)})...)

	// A bucket that forbids deletion must not keep the gate closed.
	locked := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		if request.Method == http.MethodDelete {
			response.WriteHeader(http.StatusForbidden)
		}
		return request.Method == http.MethodDelete
	})
	run := locked.upload(w.synthetic(named(6), 4096))
	run.exits(0)
	expect(w.T, "the log tells of it", strings.Contains(run.log.String(), "may not delete"), true)
	w.expectObjects(slices.Concat(others, []string{"/" + named(4), "/" + named(5), "/" + named(6)})...)
}

func failurePrunesNothing(w *jobEnv) {
	older := []string{"/" + named(1), "/" + named(2), "/" + named(3)}
	for _, key := range older {
		w.put(w.prefix+key, []byte("kept"))
	}
	for _, size := range []int64{4096, multipart} {
		file := w.synthetic(named(4), size)
		must.Check(w.T, os.Truncate(file, size))
		w.upload(file).fails("cut short", "take it again")
		must.Check(w.T, os.Truncate(file, size+32))
		w.upload(file).fails("corrupt", "take it again")
	}
	w.expectObjects(older...)
	expect(w.T, "unfinished uploads", w.unfinishedUploads(), 0)
}

func nothingIsOverwritten(w *jobEnv) {
	file := w.synthetic(named(1), 4096)
	location := w.upload(file).exits(0)
	expect(w.T, "the location", location, w.server.URL(w.prefix+"/"+named(1)))
	expect(w.T, "a second run's location", w.upload(file).exits(0), location)
	w.upload(w.synthetic(named(1), 4096)).fails("another object has the snapshot's name")
	expect(w.T, "the object is the first file", bytes.Equal(w.get(w.prefix+"/"+named(1)), must.Have(os.ReadFile(file))(w.T)), true)

	// The listing hides the object, as if the object had been created between the listing and the upload.
	blind := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		if request.URL.Query().Has("list-type") {
			fmt.Fprint(response, "<ListBucketResult/>")
		}
		return request.URL.Query().Has("list-type")
	})
	w.put(w.prefix+"/"+named(2), []byte("theirs"))
	for _, size := range []int64{4096, multipart} {
		blind.upload(w.synthetic(named(2), size)).fails("another object has the snapshot's name")
		expect(w.T, "the object", string(w.get(w.prefix+"/"+named(2))), "theirs")
	}
}

func cutStreamLeavesNoObject(w *jobEnv) {
	m := newMember(w.T).start(v37)
	// The database is larger than the buffers between etcd and the store.
	m.fill(80, 1<<20)
	cutBy := func(cut func(*job)) *job {
		reached, resume := make(chan struct{}), make(chan struct{})
		defer close(resume)
		announce := sync.OnceFunc(func() { close(reached) })
		run := w.through(func(_ http.ResponseWriter, request *http.Request) bool {
			if part := request.URL.Query().Get("partNumber"); part != "" && part != "1" {
				announce()
				<-resume
			}
			return false
		}).saveInBucket(m)
		select {
		case <-reached:
		case <-run.process.Done():
			w.Fatalf("it ended before its second part: %s", &run.log)
		}
		expect(w.T, "unfinished uploads", w.unfinishedUploads(), 1)
		cut(run)
		return run
	}

	cutBy(func(run *job) { run.process.Signal(syscall.SIGTERM) }).fails("stopped before it had finished")
	expect(w.T, "unfinished uploads", w.unfinishedUploads(), 0)
	// The store holds a part for longer than the Job waits.
	cutBy(func(run *job) { run.process.Signal(syscall.SIGTERM); <-run.process.Done() }).fails("stopped before it had finished")
	expect(w.T, "unfinished uploads", w.unfinishedUploads(), 0)
	cutBy(func(*job) { m.process.Stop(0) }).fails("broke off")
	expect(w.T, "unfinished uploads", w.unfinishedUploads(), 0)
	w.expectObjects()
}

func alteredObjectIsDeleted(w *jobEnv) {
	another := must.Have(os.ReadFile(w.synthetic("another", 4096)))(w.T)
	for _, served := range [][]byte{another, another[:100]} {
		w.through(func(response http.ResponseWriter, request *http.Request) bool {
			reads := request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, ".db")
			if reads {
				_, _ = response.Write(served)
			}
			return reads
		}).upload(w.synthetic(named(1), 4096)).fails("the store gave back something other")
		w.expectObjects()
	}
}

func badBucketsAreExplained(w *jobEnv) {
	file := w.synthetic(named(1), 4096)
	anotherCA := string(must.Have(pki.NewAuthority("another"))(w.T).CertPEM())
	closed := "https://127.0.0.1:" + freeports.Reserve(w, 1)[0]
	for _, tc := range []struct{ key, value, url, want string }{
		{key: "AWS_ACCESS_KEY_ID", want: "lacks AWS_ACCESS_KEY_ID;"},
		{key: "AWS_SECRET_ACCESS_KEY", want: "lacks AWS_SECRET_ACCESS_KEY;"},
		{key: "AWS_ACCESS_KEY_ID", value: "MISTYPED", want: "rejects the credentials"},
		{key: "AWS_SECRET_ACCESS_KEY", value: "MISTYPED", want: "rejects the credentials"},
		{key: "AWS_SESSION_TOKEN", value: "ONE\nTWO", want: "more than one line"},
		{key: "ca.crt", want: "untrusted CA"},
		{key: "ca.crt", value: anotherCA, want: "untrusted CA"},
		{key: "ca.crt", value: "MISTYPED", want: "holds no certificate"},
		{url: strings.Replace(w.url, w.server.Bucket, "missing", 1), want: "the bucket missing does not exist"},
		{url: strings.Replace(w.url, w.server.Endpoint, closed, 1), want: "does not answer"},
		{url: w.url + "&profile=default", want: `cannot have the parameter "profile"`},
	} {
		bad := *w
		if bad.secret = maps.Clone(w.secret); tc.url != "" {
			bad.url = tc.url
		} else if bad.secret[tc.key] = tc.value; tc.value == "" {
			delete(bad.secret, tc.key)
		}
		first, second, restore := bad.upload(file), bad.upload(file), bad.restore(bad.url, newMember(w.T), v37)
		expect(w.T, "a second try", second.fails(), first.fails(tc.want))
		restore.fails(tc.want)
	}
	w.expectObjects()
}

func environmentIsIgnored(w *jobEnv) {
	file := w.synthetic(named(1), 4096)
	id, key := w.server.AccessKeyID, w.server.SecretAccessKey
	shared := s3server.Mount(w, map[string]string{
		"credentials": fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", id, key), "ca.crt": string(w.server.CAPEM),
	})
	w.env = []string{
		"AWS_ACCESS_KEY_ID=" + id, "AWS_SECRET_ACCESS_KEY=" + key, "AWS_SHARED_CREDENTIALS_FILE=" + filepath.Join(shared, "credentials"),
		"AWS_CA_BUNDLE=" + filepath.Join(shared, "ca.crt"), "AWS_EC2_METADATA_DISABLED=true",
	}
	w.secret = map[string]string{"ca.crt": string(w.server.CAPEM)}
	w.upload(file).fails("lacks AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	w.secret["AWS_ACCESS_KEY_ID"], w.secret["AWS_SECRET_ACCESS_KEY"] = "MISTYPED", "MISTYPED"
	w.upload(file).fails("rejects the credentials")
	w.secret = map[string]string{"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key}
	w.upload(file).fails("untrusted CA")
	w.expectObjects()

	w.env = []string{"AWS_ACCESS_KEY_ID=MISTYPED", "AWS_SECRET_ACCESS_KEY=MISTYPED", "AWS_SESSION_TOKEN=MISTYPED", "AWS_PROFILE=missing"}
	w.secret = map[string]string{"AWS_ACCESS_KEY_ID": " " + id + "\n", "AWS_SECRET_ACCESS_KEY": key + "\r\n", "ca.crt": string(w.server.CAPEM)}
	w.upload(file).exits(0)
	w.expectObjects("/" + named(1))
}

// The variables stand for any cloud identity, which the same chain of credentials finds.
func saveEncryptsWithAnIdentity(w *jobEnv) {
	m, identity := newMember(w.T).start(v37), must.Have(age.GenerateX25519Identity())(w.T)
	w.env = []string{
		"AWS_ACCESS_KEY_ID=" + w.server.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + w.server.SecretAccessKey,
		"AWS_CA_BUNDLE=" + filepath.Join(s3server.Mount(w, w.secret), "ca.crt"), "AWS_EC2_METADATA_DISABLED=true",
	}
	w.save(m, "--url="+w.url).fails("--credentials-dir or --cloud-identity")
	another := must.Have(age.GenerateX25519Identity())(w.T)
	location := w.save(m, "--url="+w.url, "--cloud-identity", "--recipient="+identity.Recipient().String(), "--recipient="+another.Recipient().String()).exits(0)

	key := must.Have(bucketurl.ParseObject(location))(w.T).Path
	expect(w.T, "the name ends in .db.age", strings.HasSuffix(key, ".db.age"), true)
	w.expectObjects(strings.TrimPrefix(key, w.prefix))
	for _, identity := range []age.Identity{identity, another} {
		must.Have(snapshot.NewVerifier(must.Have(age.Decrypt(bytes.NewReader(w.get(key)), identity))(w.T)).Finish())(w.T)
	}
}

// heapAtCollection is the heap's size at the end of a collection, in the runtime's trace.
var heapAtCollection = regexp.MustCompile(`\d+->(\d+)->\d+ MB`)

func memoryStaysFlat(w *jobEnv) {
	const size, limit = 256 << 20, 64
	w.env = []string{"GODEBUG=gctrace=1"}
	run := w.upload(w.synthetic(named(1), size))
	run.exits(0)
	peak := 0
	for _, heap := range heapAtCollection.FindAllStringSubmatch(run.log.String(), -1) {
		peak = max(peak, must.Have(strconv.Atoi(heap[1]))(w.T))
	}
	if w.Logf("peak heap: %d MiB", peak); peak == 0 || peak > limit {
		w.Errorf("a snapshot of %d MiB took a heap of %d MiB, want up to %d", size>>20, peak, limit)
	}
}

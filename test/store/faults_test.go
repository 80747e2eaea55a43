package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// bucketTests is what every bucket does beyond conformance.
var bucketTests = map[string]func(t *testing.T, server storeserver.Server, prefix string){
	"SmallObjectCostsOneRequest": smallObjectCostsOneRequest,
	"LostAnswerIsNoFailure":      lostAnswerIsNoFailure,
	"BusyStoreIsAskedAgain":      busyStoreIsAskedAgain,
	"HungWriteIsSentAgain":       hungWriteIsSentAgain,
	"OutageIsOutlasted":          outageIsOutlasted,
	"BrokenReadIsResumed":        brokenReadIsResumed,
	"ReplacedObjectIsNotJoined":  replacedObjectIsNotJoined,
	"UnreachableStoreFailsSoon":  unreachableStoreFailsSoon,
	"MistakesAreExplained":       mistakesAreExplained,
	"ProxyComesFromTheSecret":    proxyComesFromTheSecret,
	"SnapshotsAreSavedAndPruned": snapshotsAreSavedAndPruned,
}

func isWrite(request *http.Request) bool {
	return request.Method == http.MethodPut || request.Method == http.MethodPost
}

// readsContent reports whether a request reads the content of the object "name".
func readsContent(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, "/name") &&
		(!strings.HasPrefix(request.URL.Path, "/storage/v1/") || request.URL.Query().Has("alt"))
}

// commits reports whether a request is the one with which an object appears.
func commits(request *http.Request) bool {
	span := request.Header.Get("Content-Range")
	return request.Header.Get("If-None-Match") == "*" || request.URL.Query().Get("uploadType") == "multipart" || (span != "" && !strings.HasSuffix(span, "/*"))
}

func smallObjectCostsOneRequest(t *testing.T, server storeserver.Server, prefix string) {
	var requests atomic.Int32
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		requests.Add(1)
		// Object Lock demands the checksum. Google's is in the body.
		body := must.Have(io.ReadAll(request.Body))(t)
		expect(t, "the request has a checksum", request.Header.Get("Content-MD5") != "" || bytes.Contains(body, []byte(`"md5Hash"`)), true)
		request.Body = io.NopCloser(bytes.NewReader(body))
		server.ServeHTTP(response, request)
	}).Open(t, prefix)
	must.Check(t, s.Put(t.Context(), "name", bytes.NewReader(noise(1, 1<<20))))
	expect(t, "requests", requests.Load(), 1)
}

func lostAnswerIsNoFailure(t *testing.T, server storeserver.Server, prefix string) {
	var losing atomic.Bool
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if commits(request) && losing.Swap(false) {
			server.ServeHTTP(httptest.NewRecorder(), request)
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(response, request)
	}).Open(t, prefix)
	for name, data := range map[string][]byte{"small": noise(1, 10), "large": noise(1, part+10)} {
		losing.Store(true)
		must.Check(t, s.Put(t.Context(), name, bytes.NewReader(data)))
		expect(t, "the answer is still to be lost", losing.Load(), false)
		expectContent(t, s, name, 0, data)
	}
	losing.Store(true)
	expectKind(t, "a Put over another's object", s.Put(t.Context(), "small", strings.NewReader("other")), store.ErrExists)
}

func busyStoreIsAskedAgain(t *testing.T, server storeserver.Server, prefix string) {
	var requests atomic.Int32
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if count := requests.Add(1); count%2 == 0 {
			server.ServeHTTP(response, request)
		} else {
			response.WriteHeader([]int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusInternalServerError}[count%3])
		}
	}).Open(t, prefix)
	must.Check(t, s.Put(t.Context(), "name", bytes.NewReader(noise(1, part+10))))
	expectContent(t, s, "name", 0, noise(1, part+10))
	expect(t, "names", listed(t, s, ""), []string{"name"})
	must.Check(t, s.Delete(t.Context(), "name"))
}

func hungWriteIsSentAgain(t *testing.T, server storeserver.Server, prefix string) {
	var hung atomic.Bool
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if isWrite(request) && !hung.Swap(true) {
			<-request.Context().Done()
			return
		}
		server.ServeHTTP(response, request)
	}).Open(t, prefix)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must.Check(t, s.Put(ctx, "name", strings.NewReader("name")))
	expectContent(t, s, "name", 0, []byte("name"))
}

func outageIsOutlasted(t *testing.T, server storeserver.Server, prefix string) {
	faulty, faults := server.Faulty(t)
	s := faulty.Open(t, prefix)
	faults.Slow(time.Hour)
	// A deadline that passed before the request began would not be blamed on the store.
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	err := s.Put(ctx, "name", strings.NewReader("late"))
	expectKind(t, "a Put past its deadline", err, context.DeadlineExceeded)
	expectMessage(t, err, "does not answer", nil)

	faults.Away()
	defer time.AfterFunc(10*time.Second, faults.Mend).Stop()
	put(t, s, "name")
	expectContent(t, s, "name", 0, []byte("name"))
}

// halfway sends half of the store's answer, and then breaks the connection.
func halfway(response http.ResponseWriter, request *http.Request, server http.Handler, meanwhile func()) {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, request)
	maps.Copy(response.Header(), answer.Header())
	response.WriteHeader(answer.Code)
	_, _ = response.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
	response.(http.Flusher).Flush()
	meanwhile()
	panic(http.ErrAbortHandler)
}

func brokenReadIsResumed(t *testing.T, server storeserver.Server, prefix string) {
	var reads, ranges atomic.Int32
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Header.Get("Range")+request.Header.Get("X-Ms-Range") != "" {
			ranges.Add(1)
		}
		if readsContent(request) && reads.Add(1) <= 10 {
			halfway(response, request, server, func() {})
		}
		server.ServeHTTP(response, request)
	}).Open(t, prefix)
	must.Check(t, s.Put(t.Context(), "name", bytes.NewReader(noise(1, 1<<20))))
	expectContent(t, s, "name", 0, noise(1, 1<<20))
	expect(t, "every broken read was followed by another, and some began in the middle", reads.Load() > 10 && ranges.Load() > 0, true)
}

func replacedObjectIsNotJoined(t *testing.T, server storeserver.Server, prefix string) {
	direct := server.Open(t, prefix)
	must.Check(t, direct.Put(t.Context(), "name", bytes.NewReader(noise(1, 100_000))))
	var replaced atomic.Bool
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if !replaced.Swap(true) {
			halfway(response, request, server, func() {
				expectKind(t, "the deletion", direct.Delete(t.Context(), "name"), nil)
				expectKind(t, "the replacement", direct.Put(t.Context(), "name", bytes.NewReader(noise(2, 100_000))), nil)
			})
		}
		server.ServeHTTP(response, request)
	}).Open(t, prefix)
	_, err := read(t, s, "name", 0)
	expectMessage(t, err, "was replaced while it was being read", nil)
}

func unreachableStoreFailsSoon(t *testing.T, server storeserver.Server, prefix string) {
	away, faults := server.Faulty(t)
	faults.Away()
	// Nothing accepts the connections to this listener.
	listener := must.Have(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()
	silent := server
	silent.Endpoint = "https://" + listener.Addr().String()

	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	var both sync.WaitGroup
	for _, s := range []store.Store{away.Open(t, prefix), silent.Open(t, prefix)} {
		both.Go(func() { expectMessage(t, s.Put(ctx, "name", strings.NewReader("")), "does not answer", server.Secret) })
	}
	both.Wait()
	expectKind(t, "the deadline", ctx.Err(), nil)
}

// attempt opens a store, and writes an object.
func attempt(t *testing.T, url string, credentials store.Credentials) error {
	t.Helper()
	s, err := store.Open(t.Context(), url, credentials)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Put(t.Context(), rand.Text(), strings.NewReader("content"))
}

// expectRefusal checks that a server's Secret and URL fail twice, with the same message.
func expectRefusal(t *testing.T, server storeserver.Server, want string) {
	t.Helper()
	first, second := attempt(t, server.URL("refused"), store.Credentials{Secret: server.Secret}), attempt(t, server.URL("refused"), store.Credentials{Secret: server.Secret})
	expectMessage(t, first, want, server.Secret)
	expect(t, "a second try", fmt.Sprint(second), fmt.Sprint(first))
}

func mistakesAreExplained(t *testing.T, server storeserver.Server, prefix string) {
	missing := server
	missing.Bucket = "missing"
	expectMessage(t, listingError(t, missing.Open(t, prefix)), "the bucket missing does not exist", nil)
	// SeaweedFS creates a bucket at an administrator's first write.
	if server.Scheme != "s3" {
		expectRefusal(t, missing, "the bucket missing does not exist")
	}
	expectRefusal(t, server.With("ca.crt", ""), "untrusted CA")
	expectRefusal(t, server.With("ca.crt", "MISTYPED"), "holds no certificate")
	expectRefusal(t, server.With("HTTPS_PROXY", "user:hunter2@proxy"), "HTTPS_PROXY must look like")

	key := map[string]string{"s3": "AWS_SECRET_ACCESS_KEY", "gs": "serviceaccount.json", "azblob": "AZURE_STORAGE_KEY"}[server.Scheme]
	expectRefusal(t, server.With(key, ""), "lacks "+key)
	answering := func(status int) storeserver.Server {
		return server.Through(t, func(response http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(response, "request "+rand.Text(), status)
		})
	}
	expectRefusal(t, answering(http.StatusForbidden), "may not write objects")
	expectRefusal(t, answering(http.StatusTeapot), "could not write objects in the bucket snapshots (HTTP 418)")
	// fake-gcs-server checks no credentials.
	if server.Scheme == "gs" {
		expectRefusal(t, answering(http.StatusUnauthorized), "rejects the credentials")
	} else {
		expectRefusal(t, server.With(key, "TUlTVFlQRUQ="), "rejects the credentials")
	}

	// This is how an editor on Windows saves a file.
	saved := map[string]string{}
	for key, value := range server.Secret {
		saved[key] = "\ufeff" + strings.ReplaceAll(value+"\n", "\n", "\r\n")
	}
	must.Check(t, attempt(t, server.URL(prefix), store.Credentials{Secret: must.Have(store.ReadSecret(s3server.Mount(t, saved)))(t)}))
}

func proxyComesFromTheSecret(t *testing.T, server storeserver.Server, prefix string) {
	proxy := server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("user:hunter2")) {
			response.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		server.ServeHTTP(response, request)
	})
	behind := server.Through(t, func(response http.ResponseWriter, _ *http.Request, _ http.Handler) {
		response.WriteHeader(http.StatusForbidden)
	})
	expectRefusal(t, behind.With("HTTPS_PROXY", strings.Replace(proxy.Endpoint, "//", "//user:mistyped@", 1)), "the proxy rejects")
	put(t, behind.With("HTTPS_PROXY", strings.Replace(proxy.Endpoint, "//", "//user:hunter2@", 1)).Open(t, prefix), "name")
}

// memoryIsBounded counts what a Put allocates, which is more than it ever holds.
func memoryIsBounded(t *testing.T, server storeserver.Server) {
	s, zeros := server.Open(t, "memory"), readerFunc(func(buffer []byte) (int, error) { return len(buffer), nil })
	put(t, s, "connection")
	for size, limit := range map[int64]uint64{10_000: 512 << 10, 40 << 20: 20 << 20} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		must.Check(t, s.Put(t.Context(), fmt.Sprint(size), io.LimitReader(zeros, size)))
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		if t.Logf("%d bytes allocate %d KiB", size, allocated>>10); allocated > limit {
			t.Errorf("want up to %d KiB", limit>>10)
		}
		must.Check(t, s.Delete(t.Context(), fmt.Sprint(size)))
	}
}

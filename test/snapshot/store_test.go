package snapshot

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

// multipart is a size that is too large for the SDK to send in one request.
const multipart = 24 << 20

// named is the name of cluster c1's snapshot from a day long ago.
func named(day int) string {
	return snapshot.Name("c1", time.Date(2020, time.January, day, 0, 0, 0, 0, time.UTC))
}

// synthetic writes a file that passes for a snapshot: whole pages, followed by their checksum.
func (w *jobEnv) synthetic(name string, size int64) string {
	w.Helper()
	file := must.Have(os.Create(filepath.Join(w.TempDir(), name)))(w.T)
	digest := sha256.New()
	must.Have(io.CopyN(io.MultiWriter(file, digest), rand.NewChaCha8(sha256.Sum256([]byte(file.Name()))), size))(w.T)
	must.Have(file.Write(digest.Sum(nil)))(w.T)
	must.Check(w.T, file.Close())
	return file.Name()
}

func (w *jobEnv) put(key string, content []byte) {
	w.Helper()
	must.Have(w.server.Client.PutObject(w.Context(), &s3.PutObjectInput{Bucket: &w.server.Bucket, Key: &key, Body: bytes.NewReader(content)}))(w.T)
}

func (w *jobEnv) get(key string) []byte {
	w.Helper()
	object := must.Have(w.server.Client.GetObject(w.Context(), &s3.GetObjectInput{Bucket: &w.server.Bucket, Key: &key}))(w.T)
	defer func() { _ = object.Body.Close() }()
	return must.Have(io.ReadAll(object.Body))(w.T)
}

// objects returns the keys under the test's prefix, without the prefix.
func (w *jobEnv) objects() map[string]bool {
	w.Helper()
	objects := map[string]bool{}
	for _, object := range must.Have(w.server.Client.ListObjectsV2(w.Context(), &s3.ListObjectsV2Input{Bucket: &w.server.Bucket, Prefix: &w.prefix}))(w.T).Contents {
		objects[strings.TrimPrefix(*object.Key, w.prefix)] = true
	}
	return objects
}

func (w *jobEnv) expectObjects(keys ...string) {
	w.Helper()
	want := map[string]bool{}
	for _, key := range keys {
		want[key] = true
	}
	expect(w.T, "objects", w.objects(), want)
}

func (w *jobEnv) unfinishedUploads() (count int) {
	w.Helper()
	for _, upload := range must.Have(w.server.Client.ListMultipartUploads(w.Context(), &s3.ListMultipartUploadsInput{Bucket: &w.server.Bucket}))(w.T).Uploads {
		if strings.HasPrefix(*upload.Key, w.prefix+"/") {
			count++
		}
	}
	return count
}

func (w *jobEnv) proxy() http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(must.Have(url.Parse(w.server.Endpoint))(w.T))
	proxy.Transport = w.server.Client.Options().HTTPClient.(*http.Client).Transport
	return proxy
}

// stored puts an object under the prefix, and returns its URL.
func (w *jobEnv) stored(name string, content []byte) string {
	w.Helper()
	w.put(w.prefix+"/"+name, content)
	return w.server.URL(w.prefix + "/" + name)
}

// through returns a copy whose commands reach the server through a proxy. The proxy passes on each request that
// intercept has not answered.
func (w jobEnv) through(intercept func(http.ResponseWriter, *http.Request) (answered bool)) *jobEnv {
	w.Helper()
	proxy := w.proxy()
	front := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if !intercept(response, request) {
			proxy.ServeHTTP(response, request)
		}
	}))
	w.Cleanup(front.Close)
	w.url = strings.Replace(w.url, w.server.Endpoint, front.URL, 1)
	return &w
}

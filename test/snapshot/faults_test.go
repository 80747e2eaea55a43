package snapshot

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

func reject(response http.ResponseWriter, status int, code string) bool {
	response.WriteHeader(status)
	fmt.Fprintf(response, "<Error><Code>%s</Code></Error>", code)
	return true
}

func readsSnapshot(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, ".db")
}

// completesUpload reports whether a request is the one that ends an upload.
func completesUpload(request *http.Request) bool {
	return request.Header.Get("If-None-Match") != "" && !request.URL.Query().Has("uploads")
}

func objectLockTakesUploads(w *jobEnv) {
	locked := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		sum := md5.Sum(body)
		return request.Method == http.MethodPut && request.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) &&
			reject(response, http.StatusBadRequest, "InvalidRequest")
	})
	locked.upload(w.synthetic(named(1), 4096)).exits(0)
	locked.upload(w.synthetic(named(2), multipart)).exits(0)
	w.expectObjects("/"+named(1), "/"+named(2))
}

func versionsArePruned(w *jobEnv) {
	server := *w.server
	server.Bucket = "versioned"
	w.server, w.url = &server, server.URL(w.prefix)
	must.Have(server.Client.CreateBucket(w.Context(), &s3.CreateBucketInput{Bucket: &server.Bucket}))(w.T)
	must.Have(server.Client.PutBucketVersioning(w.Context(), &s3.PutBucketVersioningInput{
		Bucket: &server.Bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	}))(w.T)
	expectVersions := func(want ...string) {
		w.Helper()
		var got []string
		for _, version := range must.Have(server.Client.ListObjectVersions(w.Context(), &s3.ListObjectVersionsInput{Bucket: &server.Bucket}))(w.T).Versions {
			got = append(got, filepath.Base(*version.Key))
		}
		expect(w.T, "versions", got, want)
	}
	w.stored("c1-mine.db", []byte("kept"))

	// Object Lock lets a version be hidden, but not deleted.
	retaining := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		return request.Method == http.MethodDelete && request.URL.Query().Has("versionId") && reject(response, http.StatusForbidden, "AccessDenied")
	})
	for day := 1; day <= 3; day++ {
		retaining.upload(w.synthetic(named(day), 4096)).exits(0)
	}
	expectVersions(named(1), named(2), named(3), "c1-mine.db")
	w.upload(w.synthetic(named(4), 4096)).exits(0)
	expectVersions(named(3), named(4), "c1-mine.db")
}

func killedUploadsAreDropped(w *jobEnv) {
	for _, name := range []string{named(1), strings.Replace(named(1), "c1", "c2", 1), snapshot.Name("c1", time.Now())} {
		must.Have(w.server.Client.CreateMultipartUpload(w.Context(), &s3.CreateMultipartUploadInput{Bucket: &w.server.Bucket, Key: new(w.prefix + "/" + name)}))(w.T)
	}
	w.upload(w.synthetic(named(2), 4096)).exits(0)
	expect(w.T, "unfinished uploads, another cluster's and one that may be in progress", w.unfinishedUploads(), 2)
}

// Two kubeadm clusters whose first nodes had the same address have the same ID.
func clustersWithOneIDShareAPrefix(w *jobEnv) {
	w.stored(named(1), []byte("with no owner"))
	ours, theirs := snapshot.Owner(w.server.CAPEM), snapshot.Owner(must.Have(pki.NewAuthority("etcd-ca"))(w.T).CertPEM())
	for day, owner := range []string{theirs, ours, ours, ours} {
		size := []int64{4096, multipart}[day%2]
		w.start("upload", "--file="+w.synthetic(named(day+2), size), "--cluster-id=c1", "--owner="+owner, "--keep=2", "--url="+w.url, w.credentials()).exits(0)
	}
	w.expectObjects("/"+named(1), "/"+named(2), "/"+named(4), "/"+named(5))
}

func lostAnswerCostsNoUpload(w *jobEnv) {
	for day, size := range []int64{4096, multipart} {
		var lost atomic.Bool
		w.through(func(_ http.ResponseWriter, request *http.Request) bool {
			if completesUpload(request) && !lost.Swap(true) {
				w.proxy().ServeHTTP(httptest.NewRecorder(), request)
				panic(http.ErrAbortHandler)
			}
			return false
		}).upload(w.synthetic(named(day+1), size)).exits(0)
		expect(w.T, "an answer was lost", lost.Load(), true)
	}
	w.expectObjects("/"+named(1), "/"+named(2))
}

// halfway sends half of the store's answer, calls end, and then breaks the connection.
func (w *jobEnv) halfway(response http.ResponseWriter, request *http.Request, end func()) {
	answer := httptest.NewRecorder()
	w.proxy().ServeHTTP(answer, request)
	maps.Copy(response.Header(), answer.Header())
	response.WriteHeader(answer.Code)
	_, _ = response.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
	response.(http.Flusher).Flush()
	end()
	panic(http.ErrAbortHandler)
}

func brokenReadIsResumed(w *jobEnv) {
	var reads, ranges atomic.Int32
	w.through(func(response http.ResponseWriter, request *http.Request) bool {
		if !readsSnapshot(request) {
			return false
		}
		if request.Header.Get("Range") != "" {
			ranges.Add(1)
		}
		if read := reads.Add(1); read == 1 {
			w.halfway(response, request, func() { <-request.Context().Done() })
		} else if read <= 10 {
			w.halfway(response, request, func() {})
		}
		return false
	}).upload(w.synthetic(named(1), 1<<20)).exits(0)
	expect(w.T, "reads from the middle", ranges.Load(), 10)
	w.expectObjects("/" + named(1))
}

func unreadObjectStays(w *jobEnv) {
	file := w.synthetic(named(1), 4096)
	w.through(func(response http.ResponseWriter, request *http.Request) bool {
		return readsSnapshot(request) && reject(response, http.StatusServiceUnavailable, "SlowDown")
	}).upload(file).fails("could not read", "SlowDown")
	w.expectObjects("/" + named(1))
	w.upload(file).exits(0)
	w.expectObjects("/" + named(1))
}

func busyStoreIsAskedAgain(w *jobEnv) {
	var writes atomic.Int32
	w.through(func(response http.ResponseWriter, request *http.Request) bool {
		if !completesUpload(request) {
			return false
		}
		write := writes.Add(1)
		return write <= 4 && reject(response, http.StatusServiceUnavailable, "SlowDown") || write == 5 && reject(response, http.StatusConflict, "ConditionalRequestConflict")
	}).upload(w.synthetic(named(1), 4096)).exits(0)
	w.expectObjects("/" + named(1))
}

func rejectionsAreExplained(w *jobEnv) {
	rejecting := func(method string, status int, code string) *jobEnv {
		return w.through(func(response http.ResponseWriter, request *http.Request) bool {
			return request.Method == method && strings.HasSuffix(request.URL.Path, ".db") && reject(response, status, code)
		})
	}
	// S3 gives an archived object's size, but not its content.
	archive := rejecting(http.MethodGet, http.StatusForbidden, "InvalidObjectState")
	w.stored("old.db", []byte("archived"))
	archive.restore(strings.Replace(archive.url, "?", "/old.db?", 1), newMember(w.T), v37).fails("is archived")
	file := w.synthetic(named(1), 4096)
	rejecting(http.MethodPut, http.StatusNotImplemented, "NotImplemented").upload(file).fails("does not support conditional writes")
	rejecting(http.MethodPut, http.StatusBadRequest, "KMS.DisabledException").upload(file).fails("kms:GenerateDataKey")
	// Credentials that may write but not read would otherwise add an object with each try.
	rejecting(http.MethodGet, http.StatusForbidden, "AccessDenied").upload(file).fails("may not read")
	w.expectObjects("/old.db")
}

func proxyComesFromTheSecret(w *jobEnv) {
	var proxied atomic.Int32
	store := w.proxy()
	proxy := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("user:hunter2")) {
			response.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		proxied.Add(1)
		store.ServeHTTP(response, request)
	}))
	defer proxy.Close()
	via := w.through(func(response http.ResponseWriter, _ *http.Request) bool {
		return reject(response, http.StatusForbidden, "NotByTheProxy")
	})
	file := w.synthetic(named(1), 4096)

	via.secret["HTTPS_PROXY"] = "user:hunter2@proxy"
	via.upload(file).fails("HTTPS_PROXY must look like")
	via.secret["HTTPS_PROXY"] = strings.Replace(proxy.URL, "//", "//user:mistyped@", 1)
	via.upload(file).fails("the proxy rejects")
	via.secret["HTTPS_PROXY"] = strings.Replace(proxy.URL, "//", "//user:hunter2@", 1)
	via.upload(file).exits(0)
	expect(w.T, "the proxy was used", proxied.Load() > 0, true)
}

func slowBucketDoesNotHoldEtcd(w *jobEnv) {
	// etcd commits only when it must. So the first writes are pending when the Job begins, and no page is free.
	m := newMember(w.T).start(v37, "--backend-batch-interval=1h")
	// The database is larger than the buffers between etcd and the store.
	m.fill(80, 1<<20)
	heldUp := func(meanwhile func(), arguments ...string) *job {
		reached, resume := make(chan struct{}), make(chan struct{})
		defer close(resume)
		announce := sync.OnceFunc(func() { close(reached) })
		slow := w.through(func(_ http.ResponseWriter, request *http.Request) bool {
			if request.Method == http.MethodPut {
				announce()
				<-resume
			}
			return false
		})
		run := slow.save(m, append(arguments, "--url="+slow.url, slow.credentials())...)
		select {
		case <-reached:
		case <-run.process.Done():
			w.Fatalf("it ended before its first part: %s", &run.log)
		}
		meanwhile()
		return run
	}

	heldUp(func() {
		// The writes from before the snapshot are no growth. A probe makes two calls, and the Job probes until it gives up.
		const calls = `grpc_server_handled_total{grpc_code="OK",grpc_method="Status",grpc_service="etcdserverpb.Maintenance",grpc_type="unary"}`
		before := m.metric(calls)
		eventually(w.T, "the Job has seen the size, and goes on", func() bool { return m.metric(calls) > before+4 })

		m.fill(15, 1<<20)
		// This call commits the writes to the file.
		must.Have(pb.NewMaintenanceClient(m.client.ActiveConnection()).Hash(m.context(), &pb.HashRequest{}))(w.T)
		// A member reports no size during a defragmentation, which waits for every open stream to end.
		eventually(w.T, "the Job has ended its stream", func() bool { return m.metric("etcd_disk_backend_snapshot_duration_seconds_count") > 0 })
		must.Have(m.client.Defragment(m.context(), m.clientURL))(w.T)
	}, fmt.Sprint("--quota=", 100<<20)).fails("neared its quota")
	w.expectObjects()

	spool := filepath.Join(m.volume, "snapshots")
	heldUp(func() {
		expect(w.T, "the spool's files", files(w.T, spool), nil)
		m.process.Stop(0)
	}, "--spool-dir="+spool).exits(0)
	expect(w.T, "objects", len(w.objects()), 1)
}

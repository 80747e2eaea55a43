package store

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// purgesOnlyWhatExpired checks a bucket with versioning. versions returns the key of each version in the bucket.
func purgesOnlyWhatExpired(t *testing.T, server storeserver.Server, versions func() []string) {
	s := server.Open(t, "p")
	deleted := []string{"x/deep/old", "x/old", "x/young", "xx/old"}
	put(t, s, append(deleted, "x/live-old")...)
	for _, name := range deleted {
		must.Check(t, s.Delete(t.Context(), name))
	}
	expect(t, "versions after the deletions", versions(), []string{"p/x/deep/old", "p/x/live-old", "p/x/old", "p/x/young", "p/xx/old"})
	must.Check(t, s.Purge(t.Context(), "x", func(name string) bool { return strings.HasSuffix(name, "old") }))
	expect(t, "versions after the purge", versions(), []string{"p/x/live-old", "p/x/young", "p/xx/old"})
	expectContent(t, s, "x/live-old", 0, []byte("x/live-old"))
	for _, name := range deleted {
		_, err := s.Stat(t.Context(), name)
		expectKind(t, name, err, store.ErrNotFound)
	}
}

// s3Contents returns the keys of the versions, and of the records of deletion.
func s3Contents(t *testing.T, server s3server.Server) (versions, markers []string) {
	found := must.Have(server.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &server.Bucket}))(t)
	for _, version := range found.Versions {
		versions = append(versions, *version.Key)
	}
	for _, marker := range found.DeleteMarkers {
		markers = append(markers, *marker.Key)
	}
	return slices.Sorted(slices.Values(versions)), slices.Sorted(slices.Values(markers))
}

func s3Versions(t *testing.T, server s3server.Server) {
	server.Bucket = "versioned"
	must.Have(server.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &server.Bucket}))(t)
	must.Have(server.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &server.Bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	}))(t)
	purgesOnlyWhatExpired(t, storeserver.Of(&server), func() []string {
		versions, _ := s3Contents(t, server)
		return versions
	})
	_, markers := s3Contents(t, server)
	expect(t, "records of deletion", markers, []string{"p/x/young", "p/xx/old"})
}

func s3ObjectLock(t *testing.T, server s3server.Server) {
	server.Bucket = "locked"
	must.Have(server.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &server.Bucket, ObjectLockEnabledForBucket: new(true)}))(t)
	s := storeserver.Of(&server).Open(t, "p")
	put(t, s, "free", "held", "retained")
	held := must.Have(server.Client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &server.Bucket, Key: new("p/held")}))(t).VersionId
	hold := func(status types.ObjectLockLegalHoldStatus) {
		must.Have(server.Client.PutObjectLegalHold(t.Context(), &s3.PutObjectLegalHoldInput{
			Bucket: &server.Bucket, Key: new("p/held"), VersionId: held, LegalHold: &types.ObjectLockLegalHold{Status: status},
		}))(t)
	}
	hold(types.ObjectLockLegalHoldStatusOn)
	must.Have(server.Client.PutObjectRetention(t.Context(), &s3.PutObjectRetentionInput{
		Bucket: &server.Bucket, Key: new("p/retained"),
		Retention: &types.ObjectLockRetention{Mode: types.ObjectLockRetentionModeCompliance, RetainUntilDate: new(time.Now().Add(time.Hour))},
	}))(t)
	for _, name := range []string{"free", "held", "retained"} {
		must.Check(t, s.Delete(t.Context(), name))
	}

	purgeLeaves := func(want ...string) {
		t.Helper()
		must.Check(t, s.Purge(t.Context(), "", everything))
		versions, markers := s3Contents(t, server)
		expect(t, "versions", versions, want)
		expect(t, "records of deletion", markers, want)
		expect(t, "names", listed(t, s, ""), nil)
	}
	purgeLeaves("p/held", "p/retained")
	hold(types.ObjectLockLegalHoldStatusOff)
	purgeLeaves("p/retained")
}

func s3AbandonedUploads(t *testing.T, server *s3server.Server) {
	for _, key := range []string{"abandoned/x/expired", "abandoned/x/other", "abandoned/xx/expired"} {
		must.Have(server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &server.Bucket, Key: &key}))(t)
	}
	// SeaweedFS does not say when an upload began.
	purgeAt := func(age time.Duration) (left []string) {
		s := storeserver.Of(server).Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
			answer := httptest.NewRecorder()
			server.ServeHTTP(answer, request)
			response.WriteHeader(answer.Code)
			fmt.Fprint(response, strings.ReplaceAll(regexp.MustCompile(`<Initiated>.*?</Initiated>`).ReplaceAllString(answer.Body.String(), ""),
				"</Upload>", "<Initiated>"+time.Now().Add(-age).UTC().Format(time.RFC3339)+"</Initiated></Upload>"))
		}).Open(t, "abandoned")
		must.Check(t, s.Purge(t.Context(), "x", func(name string) bool { return strings.HasSuffix(name, "expired") }))
		for _, upload := range must.Have(server.Client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &server.Bucket}))(t).Uploads {
			if name, ok := strings.CutPrefix(*upload.Key, "abandoned/"); ok {
				left = append(left, name)
			}
		}
		return slices.Sorted(slices.Values(left))
	}
	expect(t, "uploads that may be running", purgeAt(time.Minute), []string{"x/expired", "x/other", "xx/expired"})
	expect(t, "old uploads", purgeAt(store.AbandonedAfter+time.Minute), []string{"x/other", "xx/expired"})
}

func s3WithoutVersions(t *testing.T, server storeserver.Server) {
	answering := func(status int) store.Store {
		return server.Through(t, func(response http.ResponseWriter, _ *http.Request, _ http.Handler) { response.WriteHeader(status) }).Open(t, "p")
	}
	must.Check(t, answering(http.StatusNotImplemented).Purge(t.Context(), "", everything))
	expectMessage(t, answering(http.StatusForbidden).Purge(t.Context(), "", everything), "may not list the versions of objects", nil)
}

func gcsVersions(t *testing.T, server storeserver.Server) {
	server.Bucket = "versioned"
	must.Check(t, server.CreateGCSBucket(`{"name": "versioned", "versioning": {"enabled": true}}`))
	purgesOnlyWhatExpired(t, server, func() (keys []string) {
		response := must.Have(server.Client().Get(server.Endpoint + "/storage/v1/b/versioned/o?versions=true"))(t) //nolint:bodyclose // it is closed below
		defer func() { _ = response.Body.Close() }()
		var found struct{ Items []struct{ Name string } }
		must.Check(t, json.NewDecoder(response.Body).Decode(&found))
		for _, item := range found.Items {
			keys = append(keys, item.Name)
		}
		return slices.Sorted(slices.Values(keys))
	})
}

// gcsRetention imitates a retention policy, which fake-gcs-server lacks.
func gcsRetention(t *testing.T, server storeserver.Server) {
	const versions = 150
	server.Bucket = "retained"
	must.Check(t, server.CreateGCSBucket(`{"name": "retained", "versioning": {"enabled": true}}`))
	var deletions atomic.Int32
	direct, s := server.Open(t, "p"), server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method == http.MethodDelete {
			deletions.Add(1)
			http.Error(response, `{"error": {"code": 403, "errors": [{"reason": "retentionPolicyNotMet"}]}}`, http.StatusForbidden)
			return
		}
		// Short pages show that the listings go on.
		request.URL.RawQuery += "&maxResults=40"
		server.ServeHTTP(response, request)
	}).Open(t, "p")
	for i := range versions {
		put(t, direct, fmt.Sprintf("%03d", i))
	}
	names := listed(t, s, "")
	expect(t, "objects", len(names), versions)
	expectKind(t, "a deletion", s.Delete(t.Context(), names[0]), store.ErrLocked)

	for _, name := range names {
		must.Check(t, direct.Delete(t.Context(), name))
	}
	deletions.Store(0)
	must.Check(t, s.Purge(t.Context(), "", everything))
	if tried := deletions.Load(); tried < 100 || tried == versions {
		t.Errorf("a purge tried %d of %d locked versions, want that it gives up after about 100", tried, versions)
	}
}

// azureVersions imitates versioning and immutability, which Azurite lacks.
func azureVersions(t *testing.T, server storeserver.Server) {
	var mutex sync.Mutex
	blobs := map[string]string{
		"p/live@1": "", "p/live@2": "<IsCurrentVersion>true</IsCurrentVersion>", "p/locked@1": "", "p/old@1": "", "p/young@1": "",
	}
	s := server.Through(t, func(response http.ResponseWriter, request *http.Request, _ http.Handler) {
		mutex.Lock()
		defer mutex.Unlock()
		switch _, key, _ := strings.Cut(request.URL.Path, server.Bucket+"/"); {
		case key == "p/locked":
			response.Header().Set("X-Ms-Error-Code", "BlobImmutableDueToPolicy")
			response.WriteHeader(http.StatusConflict)
		case request.Method == http.MethodDelete:
			delete(blobs, key+"@"+request.URL.Query().Get("versionid"))
			response.WriteHeader(http.StatusAccepted)
		case request.URL.Query().Get("include") == "versions":
			fmt.Fprint(response, "<EnumerationResults><Blobs>")
			for _, blob := range slices.Sorted(maps.Keys(blobs)) {
				name, id, _ := strings.Cut(blob, "@")
				fmt.Fprintf(response, "<Blob><Name>%s</Name><VersionId>%s</VersionId>%s</Blob>", name, id, blobs[blob])
			}
			fmt.Fprint(response, "</Blobs><NextMarker/></EnumerationResults>")
		}
	}).Open(t, "p")
	expectKind(t, "a deletion", s.Delete(t.Context(), "locked"), store.ErrLocked)
	expectKind(t, "a second Put", s.Put(t.Context(), "locked", strings.NewReader("")), store.ErrExists)
	must.Check(t, s.Purge(t.Context(), "", func(name string) bool { return name != "young" }))
	mutex.Lock()
	defer mutex.Unlock()
	expect(t, "versions", slices.Sorted(maps.Keys(blobs)), []string{"p/live@2", "p/locked@1", "p/young@1"})
}

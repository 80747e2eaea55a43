// Package storeserver runs a server for each kind of bucket on loopback, for the length of a test, and makes it fail.
//
//	server, faults := storeserver.S3(t).Faulty(t)
//	bucket := server.Open(t, "etcd")
//	faults.Away()
package storeserver

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/tools"
)

const (
	loopback    = "127.0.0.1"
	startWithin = 2 * time.Minute
)

// Server is a store with one bucket, which is empty at first. It speaks HTTPS under the CA in the Secret.
type Server struct {
	Scheme, Bucket, Endpoint string
	// Secret is the data of a Secret that opens the bucket.
	Secret map[string]string
}

// URL returns the URL of a prefix or an object, as a plan spells it.
func (s Server) URL(path string) string {
	return s.Scheme + "://" + s.Bucket + "/" + path + "?endpoint=" + s.Endpoint
}

// With returns a copy whose Secret has another value. The value "" removes the key.
func (s Server) With(key, value string) Server {
	s.Secret = maps.Clone(s.Secret)
	if s.Secret[key] = value; value == "" {
		delete(s.Secret, key)
	}
	return s
}

// Open returns the store under a prefix.
func (s Server) Open(t testing.TB, path string) *store.Bucket {
	t.Helper()
	bucket := must.Have(store.OpenBucket(t.Context(), must.Have(bucketurl.Parse(s.URL(path)))(t), store.Credentials{Secret: s.Secret}))(t)
	t.Cleanup(bucket.Close)
	return bucket
}

// Client returns an HTTP client that trusts the server.
func (s Server) Client() *http.Client { return s3server.Trusting([]byte(s.Secret["ca.crt"])) }

// S3 starts an S3 server.
func S3(t testing.TB) Server {
	t.Helper()
	return Of(s3server.Start(t, loopback))
}

// Of returns the Server for an S3 server that is running.
func Of(s *s3server.Server) Server { return Server{bucketurl.S3, s.Bucket, s.Endpoint, s.Secret()} }

// GCS starts fake-gcs-server, which checks no credentials.
func GCS(t testing.TB) Server {
	t.Helper()
	s, dir, port := prepare(t, bucketurl.GCS)
	s.Secret["serviceaccount.json"] = ServiceAccountKey(t, nil)
	run(t, dir, tools.Command(t, "fake-gcs-server", "-backend=memory", "-host="+loopback, "-port="+port, "-external-url="+s.Endpoint,
		"-cert-location=server.crt", "-private-key-location=server.key", "-log-level=error"),
		func() error { return s.CreateGCSBucket(`{"name": "` + s.Bucket + `"}`) })
	return s
}

// CreateGCSBucket creates a bucket from its resource, in JSON.
func (s Server) CreateGCSBucket(resource string) error {
	response, err := s.Client().Post(s.Endpoint+"/storage/v1/b", "application/json", strings.NewReader(resource))
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return errors.New(response.Status)
}

// ServiceAccountKey returns the JSON key of a Google service account that does not exist, with some fields changed.
func ServiceAccountKey(t testing.TB, changes map[string]string) string {
	t.Helper()
	der := must.Have(x509.MarshalPKCS8PrivateKey(must.Have(rsa.GenerateKey(rand.Reader, 2048))(t)))(t)
	fields := map[string]string{
		"type": "service_account", "client_email": "backups@example.invalid", "private_key_id": "1",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}
	maps.Copy(fields, changes)
	return string(must.Have(json.MarshalIndent(fields, "", "  "))(t))
}

// Azure starts Azurite. It checks keys and shared access signatures. Of a bearer token, it checks only the claims.
func Azure(t testing.TB) Server {
	t.Helper()
	s, dir, port := prepare(t, bucketurl.Azure)
	s.Secret["AZURE_STORAGE_ACCOUNT"], s.Secret["AZURE_STORAGE_KEY"] = "backups", base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	cmd := tools.Command(t, "azurite-blob", "--disableTelemetry", "--silent", "--inMemoryPersistence", "--skipApiVersionCheck", "--oauth=basic",
		"--blobHost="+loopback, "--blobPort="+port, "--blobKeepAliveTimeout=600", "--cert=server.crt", "--key=server.key")
	cmd.Env = append(os.Environ(), "AZURITE_ACCOUNTS=backups:"+s.Secret["AZURE_STORAGE_KEY"])
	client := s.Container(t)
	run(t, dir, cmd, func() error {
		_, err := client.Create(t.Context(), nil)
		return err
	})
	return s
}

// Container returns Azure's own client for the bucket.
func (s Server) Container(t testing.TB) *container.Client {
	t.Helper()
	account := s.Secret["AZURE_STORAGE_ACCOUNT"]
	return must.Have(container.NewClientWithSharedKeyCredential(s.Endpoint+"/"+account+"/"+s.Bucket,
		must.Have(container.NewSharedKeyCredential(account, s.Secret["AZURE_STORAGE_KEY"]))(t),
		&container.ClientOptions{ClientOptions: policy.ClientOptions{Transport: s.Client(), Retry: policy.RetryOptions{MaxRetries: -1}}}))(t)
}

// prepare chooses a port, and returns a directory with server.crt and server.key.
func prepare(t testing.TB, scheme string) (s Server, dir, port string) {
	t.Helper()
	dir, port = t.TempDir(), freeports.Reserve(t, 1)[0]
	authority := must.Have(pki.NewAuthority("store-ca"))(t)
	must.Check(t, must.Have(authority.Issue("store", []string{loopback}))(t).Write(dir, "server"))
	return Server{scheme, "snapshots", "https://" + loopback + ":" + port, map[string]string{"ca.crt": string(authority.CertPEM())}}, dir, port
}

// run starts a server in dir, and returns once it has created its bucket.
func run(t testing.TB, dir string, cmd *exec.Cmd, createBucket func() error) {
	t.Helper()
	log := must.Have(os.Create(filepath.Join(dir, "server.log")))(t)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	process := must.Have(child.Start(cmd))(t)
	t.Cleanup(func() {
		process.Stop(0)
		_ = log.Close() // only the child wrote to it
	})
	for deadline := time.After(startWithin); ; {
		err := createBucket()
		if err == nil {
			return
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-deadline:
		case <-process.Done():
		}
		t.Fatalf("%s did not start: %v\n%s", cmd.Args[1], err, must.Have(os.ReadFile(log.Name()))(t))
	}
}

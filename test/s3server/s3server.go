// Package s3server runs a real S3 server for the length of a test.
package s3server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/tools"
)

const (
	loopback    = "127.0.0.1"
	startWithin = 2 * time.Minute
	identities  = `{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`
)

// Server is an S3 server that speaks HTTPS under a private CA, and requires credentials.
type Server struct {
	// Endpoint is https://IP:PORT.
	Endpoint                     string
	CAPEM                        []byte
	AccessKeyID, SecretAccessKey string
	// Bucket exists, and is empty.
	Bucket string
	// Client lets a test inspect the bucket.
	Client *s3.Client
}

// Start starts versitygw, which is built from its Go module. It returns once the bucket accepts objects.
func Start(t testing.TB, listenIP string) *Server {
	t.Helper()
	port := freeports.Reserve(t, 1)[0]
	s, dir := prepare(t, listenIP, port)
	s.run(t, dir, tools.Command(t, "versitygw", "--port="+net.JoinHostPort(listenIP, port), "--keep-alive", "--quiet",
		"--cert="+filepath.Join(dir, "s3.crt"), "--key="+filepath.Join(dir, "s3.key"), "--access="+s.AccessKeyID, "--secret="+s.SecretAccessKey,
		// Only with a folder for users does it reject an unknown key as S3 does.
		"--iam-dir="+t.TempDir(),
		// Some file systems have no extended attributes, so the metadata gets a folder too.
		"posix", "--versioning-dir="+t.TempDir(), "--sidecar="+t.TempDir(), t.TempDir()))
	return s
}

// StartSeaweedFS starts SeaweedFS, which comes from conda-forge. It returns once the bucket accepts objects. Only the S3
// gateway listens at listenIP, and the rest listens on loopback.
func StartSeaweedFS(t testing.TB, listenIP string) *Server {
	t.Helper()
	cmd := tools.Command(t, "weed", "-logtostderr", "server", "-dir=.", "-ip="+loopback, "-ip.bind="+loopback,
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0",
		"-s3", "-s3.ip.bind="+listenIP, "-s3.config=s3.json", "-s3.cert.file=s3.crt", "-s3.key.file=s3.key", "-s3.port.iceberg=0",
		"-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock")
	ports := freeports.Reserve(t, 8)
	s, dir := prepare(t, listenIP, ports[0])
	must.Check(t, os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil, identities, s.AccessKeyID, s.SecretAccessKey), 0o600))
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		cmd.Args = append(cmd.Args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
		// No flag moves this socket, and the server leaves it behind.
		t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs-" + part + "-grpc-" + ports[2*i+1] + ".sock") })
	}
	s.run(t, dir, cmd)
	return s
}

// prepare chooses the credentials, and returns a directory with s3.crt and s3.key.
func prepare(t testing.TB, listenIP, port string) (s *Server, dir string) {
	t.Helper()
	dir, authority := t.TempDir(), must.Have(pki.NewAuthority("s3-ca"))(t)
	must.Check(t, must.Have(authority.Issue("s3", []string{listenIP}))(t).Write(dir, "s3"))
	s = &Server{
		Endpoint: "https://" + net.JoinHostPort(listenIP, port), CAPEM: authority.CertPEM(),
		AccessKeyID: rand.Text(), SecretAccessKey: rand.Text(), Bucket: "snapshots",
	}
	s.Client = s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: &s.Endpoint, UsePathStyle: true, HTTPClient: Trusting(s.CAPEM),
		Credentials: credentials.NewStaticCredentialsProvider(s.AccessKeyID, s.SecretAccessKey, ""),
	})
	return s, dir
}

// run starts a server in dir, and returns once the bucket accepts objects.
func (s *Server) run(t testing.TB, dir string, cmd *exec.Cmd) {
	t.Helper()
	log := must.Have(os.Create(filepath.Join(dir, "server.log")))(t)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	process := must.Have(child.Start(cmd))(t)
	t.Cleanup(func() {
		process.Stop(0)
		_ = log.Close() // only the child wrote to it
	})
	if err := s.awaitBucket(t.Context(), process); err != nil {
		t.Fatalf("%s did not start: %v\n%s", cmd.Args[1], err, must.Have(os.ReadFile(log.Name()))(t))
	}
}

// URL returns the URL of a prefix or an object, as a plan spells it.
func (s *Server) URL(path string) string {
	return "s3://" + s.Bucket + "/" + path + "?endpoint=" + s.Endpoint
}

// Secret is the data of a Secret that opens the bucket.
func (s *Server) Secret() map[string]string {
	return map[string]string{"AWS_ACCESS_KEY_ID": s.AccessKeyID, "AWS_SECRET_ACCESS_KEY": s.SecretAccessKey, "ca.crt": string(s.CAPEM)}
}

// Mount returns a directory with a file for each of a Secret's keys.
func Mount(t testing.TB, secret map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for key, value := range secret {
		must.Check(t, os.WriteFile(filepath.Join(dir, key), []byte(value), 0o600))
	}
	return dir
}

func (s *Server) awaitBucket(ctx context.Context, process *child.Process) error {
	ctx, cancel := context.WithTimeout(ctx, startWithin)
	defer cancel()
	once := func(options *s3.Options) { options.RetryMaxAttempts = 1 }
	for made := false; ; {
		var err error
		if !made {
			_, err = s.Client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &s.Bucket}, once)
			made = err == nil
		}
		if made {
			// SeaweedFS answers before its volume server has registered.
			_, err = s.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: &s.Bucket, Key: new("probe"), Body: strings.NewReader(strings.Repeat(" ", 1<<20))}, once)
		}
		if err == nil {
			_, err = s.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.Bucket, Key: new("probe")})
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-process.Done():
			return fmt.Errorf("it has exited: %w", process.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Trusting returns a client that trusts only this CA, and uses no proxy.
func Trusting(authorityPEM []byte) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authorityPEM)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true, MaxIdleConnsPerHost: 16}}
}

package restoretest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/port"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	memberName = "restore-test"
	// peerURL is only a name, since the member has no peer.
	peerURL = "https://localhost:2380"
	// startTimeout is far more than etcd takes to index a database of the largest supported size.
	startTimeout = 20 * time.Minute
	// portAttempts is how often etcd is started, since another program may take a free port before etcd does.
	portAttempts = 3
)

// member is an etcd that runs alone on restored data. It listens only on loopback, and admits only a certificate that
// is made for the test, so no other user of the machine can read the data.
type member struct {
	dir string
	tls *tls.Config
	// size is the size of the database.
	size int64

	// revision is the revision that etcd served first.
	revision int64

	url    string
	client *clientv3.Client
	exited <-chan struct{}
	kill   func()
	// release gives up the claims on etcd's ports.
	release func()
}

// newMember restores a database in dir.
func newMember(dir string, db *source.Database) (*member, error) {
	m := &member{dir: dir, size: db.Size}
	// The name is random, so that it is none of the backup's users, and the restore adds it with the role root.
	user := memberName + "-" + rand.Text()
	authority, err := pki.NewAuthority(memberName)
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue(user, []string{"127.0.0.1", "::1"})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(pair.Write(dir, "tls"), os.WriteFile(m.path("ca.crt"), authority.CertPEM(), 0o600)); err != nil {
		return nil, err
	}
	if m.tls, err = pki.ParseClientTLS(authority.CertPEM(), pair.CertPEM, pair.KeyPEM); err != nil {
		return nil, err
	}
	alone := restore.Alone(memberName, peerURL, user)
	alone.Admins, alone.KeepHistory = []string{user}, true
	return m, restore.Stage(m.path("data"), db, alone, "")
}

func (m *member) path(name string) string { return filepath.Join(m.dir, name) }

// start returns once etcd serves reads. The caller must call stop, unless start fails.
func (m *member) start(ctx context.Context, binary string, inPod bool) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("etcd has not started on the restored data within %s", startTimeout))
	defer cancel()
	for range portAttempts {
		if err = m.launch(binary, inPod); err != nil {
			return fmt.Errorf("could not run etcd: %w", err)
		}
		if err = m.awaitReads(ctx); err == nil {
			return nil
		}
		if m.stop(); !strings.Contains(err.Error(), "address already in use") {
			break
		}
	}
	return err
}

func (m *member) launch(binary string, inPod bool) (err error) {
	addresses, release, err := reserveAddresses(2)
	if err != nil {
		return err
	}
	defer func() {
		if m.release = release; err != nil {
			release()
		}
	}()
	m.url = "https://" + addresses[0]
	flags := map[string]string{
		"name": memberName, "data-dir": m.path("data"), "initial-cluster": memberName + "=" + peerURL, "initial-advertise-peer-urls": peerURL,
		"listen-client-urls": m.url, "advertise-client-urls": m.url, "listen-peer-urls": "https://" + addresses[1],
		// The database may have outgrown the source's quota, since it holds every change since its snapshot.
		etcdflags.Quota: fmt.Sprint(2*m.size + etcdflags.QuotaBytes(nil)),
		// The data is thrown away, and a sync could delay a live etcd on the same disk.
		"unsafe-no-fsync": "true", "heartbeat-interval": "20", "election-timeout": "200", "enable-grpc-gateway": "false",
	}
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"], flags[side+"key-file"] = m.path("tls.crt"), m.path("tls.key")
		flags[side+"trusted-ca-file"], flags[side+"client-cert-auth"] = m.path("ca.crt"), "true"
	}
	log, err := os.Create(m.path("etcd.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(binary, etcdflags.Args(flags)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = m.dir, log, log
	// etcd exits if a variable and its flag are both set.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "ETCD_") })

	if m.client, err = clientv3.New(clientv3.Config{Endpoints: []string{m.url}, TLS: m.tls, Logger: zap.NewNop()}); err != nil {
		return err
	}
	if m.exited, m.kill, err = spawn(cmd, inPod); err != nil {
		_ = m.client.Close()
	}
	return err
}

// spawn starts a command that does not outlive this process. In a pod, the container's end sees to that. etcd's
// image has no shell, which package child needs.
func spawn(cmd *exec.Cmd, inPod bool) (exited <-chan struct{}, kill func(), err error) {
	if !inPod {
		process, err := child.Start(cmd)
		if err != nil {
			return nil, nil, err
		}
		return process.Done(), func() { process.Stop(0) }, nil
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait() // etcd's log has the cause
	}()
	return done, func() { _ = cmd.Process.Kill(); <-done }, nil
}

func (m *member) awaitReads(ctx context.Context) error {
	for {
		// The client would wait a second or more after a refused connection, so it is used only once etcd listens.
		if conn, err := net.DialTimeout("tcp", strings.TrimPrefix(m.url, "https://"), time.Second); err == nil {
			_ = conn.Close()
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			response, err := m.client.Get(attempt, memberName)
			if cancel(); err == nil {
				m.revision = response.Header.Revision
				return nil
			}
		}
		select {
		case <-m.exited:
			return fmt.Errorf("etcd does not start on the restored data: %s", m.lastWords())
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (m *member) lastWords() string {
	return cmp.Or(logs.TerminationMessageIn(m.path("etcd.log"), 0), "it ended with no message, and may have run out of memory")
}

func (m *member) stop() {
	_ = m.client.Close() // Close reports only the cancellation that it causes
	m.kill()
	m.release()
}

// reserveAddresses returns different addresses on loopback, which no outgoing connection takes while etcd starts.
func reserveAddresses(n int) (addresses []string, release func(), err error) {
	var claims []io.Closer
	release = func() {
		for _, claim := range claims {
			_ = claim.Close() // it carries no data
		}
	}
	for range n {
		host := "127.0.0.1"
		number, claim, err := port.Reserve(host)
		if err != nil {
			host = "::1"
			number, claim, err = port.Reserve(host)
		}
		if err != nil {
			release()
			return nil, nil, err
		}
		addresses, claims = append(addresses, net.JoinHostPort(host, strconv.Itoa(number))), append(claims, claim)
	}
	return addresses, release, nil
}

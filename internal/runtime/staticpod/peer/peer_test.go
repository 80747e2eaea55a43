package peer_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	loopback = "127.0.0.1"
	echo     = peer.Call[string, string]("echo")
	stream   = peer.Download[int]("stream")
)

// pkiDir returns a PKI directory whose peer certificate may serve at the hosts. With no host, it is a client's.
func pkiDir(t *testing.T, trusted, issuer *pki.Authority, hosts ...string) string {
	dir := t.TempDir()
	must.Check(t, os.WriteFile(filepath.Join(dir, "ca.crt"), trusted.CertPEM(), 0o600))
	must.Check(t, must.Have(issuer.Issue("node", hosts))(t).Write(dir, "peer"))
	return dir
}

// serve answers on a port, which is a free one if it is 0.
func serve(t *testing.T, dir string, port uint16) (_ uint16, stop func()) {
	server := peer.NewServer(dir)
	echo.Handle(server, func(_ context.Context, text string) (string, error) {
		if text == "" {
			return "", errors.New("there is nothing to say")
		}
		return text, nil
	})
	stream.Handle(server, func(_ context.Context, size int, w io.Writer) error {
		_, err := io.WriteString(w, strings.Repeat("x", size))
		if size%2 == 1 {
			return errors.New("the disk has failed")
		}
		return err
	})
	ctx, cancel := context.WithCancel(t.Context())
	listener := must.Have(peer.Listen(ctx, net.JoinHostPort(loopback, strconv.Itoa(int(port)))))(t)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(ctx, listener) })
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), stop
}

func newPair(t *testing.T) (authority *pki.Authority, client peer.Client, stop func()) {
	authority = must.Have(pki.NewAuthority("etcd-ca"))(t)
	client.PKIDir = pkiDir(t, authority, authority, loopback)
	client.Port, stop = serve(t, client.PKIDir, 0)
	return authority, client, stop
}

func TestACallIsAnsweredOrRefused(t *testing.T) {
	_, client, stop := newPair(t)
	if reply, err := echo.Do(t.Context(), client, loopback, "hello"); reply != "hello" {
		t.Errorf("got %q (%v)", reply, err)
	}
	for call, want := range map[peer.Call[string, string]]string{echo: "there is nothing to say", "newer": "run the same version", "stream": "cannot read the request"} {
		_, err := call.Do(t.Context(), client, loopback, "")
		if refusal, is := errors.AsType[*peer.Refusal](err); !is || !strings.Contains(refusal.Message, want) {
			t.Errorf("%s: got %v, want a refusal with %q", call, err, want)
		}
	}
	stop()
	if _, err := echo.Do(t.Context(), client, loopback, "hello"); !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("with no server, got %v", err)
	}
}

func TestABrokenDownloadIsNotTakenForTheWhole(t *testing.T) {
	_, client, _ := newPair(t)
	for size, isWhole := range map[int]bool{8 << 20: true, 8<<20 + 1: false} {
		body := must.Have(stream.Open(t.Context(), client, loopback, size))(t)
		if n, err := io.Copy(io.Discard, body); (err == nil) != isWhole || (isWhole && int(n) != size) {
			t.Errorf("read %d of %d bytes (%v)", n, size, err)
		}
		must.Check(t, body.Close())
	}
}

func TestOnlyAMembersCertificateIsAdmitted(t *testing.T) {
	authority, client, _ := newPair(t)
	for name, dir := range map[string]string{
		"a client's certificate": pkiDir(t, authority, authority),
		"another CA's":           pkiDir(t, authority, must.Have(pki.NewAuthority("etcd-ca"))(t), loopback),
	} {
		client.PKIDir = dir
		if reply, err := echo.Do(t.Context(), client, loopback, "hello"); !errors.Is(err, peer.ErrUnreachable) {
			t.Errorf("%s: got %q (%v)", name, reply, err)
		}
	}
}

func TestTheServerReadsItsCertificateForEachConnection(t *testing.T) {
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	dir := pkiDir(t, authority, authority, "another-node")
	client := peer.Client{PKIDir: pkiDir(t, authority, authority, loopback)}
	client.Port, _ = serve(t, dir, 0)
	if _, err := echo.Do(t.Context(), client, loopback, "hello"); err == nil {
		t.Error("the client has accepted another node's certificate")
	}
	must.Check(t, must.Have(authority.Issue("node", []string{loopback}))(t).Write(dir, "peer"))
	must.Have(echo.Do(t.Context(), client, loopback, "hello"))(t)
}

func TestNoCallFailsWhileOneServerTakesOverFromAnother(t *testing.T) {
	_, client, stop := newPair(t)
	for range 10 {
		_, stopNext := serve(t, client.PKIDir, client.Port)
		var calling sync.WaitGroup
		for range 4 {
			calling.Go(func() {
				for range 3 {
					if _, err := echo.Do(t.Context(), client, loopback, "hello"); err != nil {
						t.Error(err)
					}
				}
			})
		}
		must.Have(echo.Do(t.Context(), client, loopback, "hello"))(t)
		stop()
		calling.Wait()
		stop = stopNext
	}
}

package agent

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestOnlyAVoterThatTheAPIServerWouldTrustIsRelayedTo(t *testing.T) {
	h := newHost(t)
	authority, err := pki.NewAuthority("etcd-ca")
	h.must(err)
	voter := func(names ...string) string {
		pair, err := authority.Issue("voter", names)
		h.must(err)
		h.credentials, err = authority.ClientTLS(pair)
		h.must(err)
		server := httptest.NewUnstartedServer(nil)
		server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: h.credentials.Certificates}, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL
	}
	likeKubeadms, withoutLoopback := voter("n2", "localhost", "127.0.0.1"), voter("n3")
	in := &v1.Instruction{RelayTo: []string{withoutLoopback, h.unusedURL(), likeKubeadms}}

	for endpoints, want := range map[string][]string{
		"https://127.0.0.1:2379":                        {likeKubeadms},
		"https://localhost:2379":                        {likeKubeadms},
		"https://[::1]:2379":                            {},
		"https://n1:2379":                               nil,
		"https://127.0.0.1:2379,https://127.0.0.2:2379": nil,
	} {
		server := &staticPod{Program: &manifest.Program{Flags: map[string]string{etcdServersFlag: endpoints}}}
		expect(t, "the targets for "+endpoints, h.relayTargets(t.Context(), &observation{directory: directory{apiServer: server}}, in), want)
	}
}

func TestTheRelayKeepsThePortWhileEtcdReplacesItsDatabase(t *testing.T) {
	h := newHost(t)
	// No process holds the database, and this stands for etcd's peer port.
	peerPort := must.Have(net.Listen("tcp", strings.TrimPrefix(h.journal.Member.Peer.PeerURL, "https://")))(t)
	defer func() { _ = peerPort.Close() }()
	observed := h.observe(t.Context())
	observed.apiServer = &staticPod{Program: &manifest.Program{Flags: map[string]string{etcdServersFlag: h.unusedURL()}}}
	h.progress.defragmentation.relaysAgain = true
	holdsPort := h.startRelay(observed, &step{RelayTo: []string{h.unusedURL()}, replacement: replacement{To: manifestFile{File: etcdFile, Content: []byte(h.original)}}})

	select {
	case <-holdsPort.Done():
		t.Fatal("it has given the port up while etcd runs")
	case <-time.After(busyInterval):
	}
	h.must(peerPort.Close())
	select {
	case <-holdsPort.Done():
	case <-time.After(holdPortAtMost / 2):
		t.Error("it keeps the port though etcd has exited")
	}
}

func TestAnEarlierPodsLogDirectoryIsNoNewPod(t *testing.T) {
	h := newHost(t)
	pod, s := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "etcd"}}, &step{OldPod: "old"}
	dir := func(uid string) string { return filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_"+uid) }
	h.write(filepath.Join(dir("old"), "etcd", "0.log"), "")
	h.must(os.MkdirAll(filepath.Join(dir("earlier"), "etcd"), 0o700))
	s.BeganAt = time.Now().Add(-time.Minute)
	h.must(os.Chtimes(dir("earlier"), time.Time{}, s.BeganAt.Add(-time.Minute)))
	expect(t, "begun, with only earlier pods", h.hasBegunNewPod(pod, s), false)

	h.must(os.Mkdir(dir("new"), 0o700))
	expect(t, "begun, with a new directory", h.hasBegunNewPod(pod, s), true)
	h.must(os.Remove(dir("new")))
	h.write(filepath.Join(dir("earlier"), "etcd", "1.log"), "")
	expect(t, "begun, with an earlier manifest that runs again", h.hasBegunNewPod(pod, s), true)
}

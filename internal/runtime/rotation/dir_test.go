package rotation

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

const outside = "apiserver-etcd-client"

// node is a directory with kubeadm's files. The API server's pair lies in the directory above.
type node struct {
	*Dir
	t *testing.T
}

func newNode(t *testing.T, ca *pki.Authority) node {
	root := t.TempDir()
	n := node{&Dir{Path: filepath.Join(root, "etcd"), Serving: "server", Others: []string{"peer"}, Outside: outside, ValidFrom: pki.ValidFrom}, t}
	must.Check(t, must.Have(ca.Export())(t).Write(n.Path, "ca"))
	n.issueInto(n.Path, ca, "server", "peer")
	n.issueInto(root, ca, outside)
	return n
}

func (n node) issueInto(dir string, ca *pki.Authority, names ...string) {
	for _, name := range names {
		must.Check(n.t, must.Have(ca.Issue(name, []string{"localhost", "192.0.2.1"}))(n.t).Write(dir, name))
	}
}

func (n node) file(name string) []byte { return must.Have(os.ReadFile(n.path(name)))(n.t) }

func (n node) put(name string, content []byte) {
	must.Check(n.t, errors.Join(os.MkdirAll(filepath.Dir(n.path(name)), 0o700), os.WriteFile(n.path(name), content, 0o600)))
}

func (n node) files() (names []string) {
	for _, entry := range must.Have(os.ReadDir(n.Path))(n.t) {
		names = append(names, entry.Name())
	}
	return names
}

// reach follows a request as an agent and its standby do.
func (n node) reach(stage v1.CAStage, ca string) *v1.CertificatesStatus {
	n.t.Helper()
	request := &v1.CARotation{Stage: stage, CA: ca}
	n.Follow(request)
	must.Check(n.t, n.ReplaceOutside(n.path("..", outside+".crt"), n.path("..", outside+".key")))
	return n.Follow(request)
}

// verifies reports whether a client that has only this CA accepts a pair, whose two files must belong together.
func (n node) verifies(ca *x509.Certificate, name string) bool {
	n.t.Helper()
	must.Have(tls.X509KeyPair(n.file(name+".crt"), n.file(name+".key")))(n.t)
	chain := must.Have(certutil.ParseCertsPEM(n.file(name + ".crt")))(n.t)
	options := x509.VerifyOptions{Roots: pki.Trust{Own: []*x509.Certificate{ca}}.Pool(), Intermediates: pki.Trust{Own: chain[1:]}.Pool(), DNSName: "192.0.2.1"}
	_, err := chain[0].Verify(options)
	return err == nil && chain[0].Subject.CommonName == filepath.Base(name)
}

func (n node) signer() *x509.Certificate {
	return must.Have(pki.LoadAuthority(n.Path))(n.t).Certificate()
}

// trustBoth creates a new CA, and writes the ca.crt of the first restart. It returns the new CA's ID.
func (n node) trustBoth() string {
	n.t.Helper()
	status := n.reach(v1.CAPrepare, "")
	must.Equal(n.t, status.Waiting, "")
	must.Check(n.t, n.Trust(v1.BothCAs(status.CA.ID, status.Next.ID)))
	return status.Next.ID
}

func newCA(t *testing.T) *pki.Authority { return must.Have(pki.NewAuthority("etcd-ca"))(t) }

func TestEachStageKeepsTheClientsThatItPromises(t *testing.T) {
	old := newCA(t)
	n := newNode(t, old)
	before, files := slices.Concat(n.file("ca.key"), n.file("server.key"), n.file("peer.key"), n.file("../"+outside+".key")), n.files()

	status := n.reach(v1.CAPrepare, "")
	must.Equal(t, n.reach(v1.CAIssue, status.Next.ID).Stage, "")
	must.Equal(t, n.file("ca.crt"), old.CertPEM())

	id := n.trustBoth()
	must.Equal(t, id, status.Next.ID)
	must.Equal(t, n.reach(v1.CAIssue, id).Stage, v1.CAIssue)
	must.Equal(t, pki.ID(n.signer()), id)
	for _, name := range []string{"server", "peer", "../" + outside} {
		must.Equal(t, n.verifies(n.signer(), name), true)
		must.Equal(t, bytes.Contains(before, n.file(name+".key")), false)
	}
	must.Equal(t, n.verifies(old.Certificate(), "server"), true)
	must.Equal(t, n.Trust("") != nil, true)

	// kubeadm renews a certificate without the previous CA's signature.
	n.issueInto(n.Path, must.Have(pki.LoadAuthority(n.Path))(t), "server")
	n.reach(v1.CAIssue, id)
	must.Equal(t, n.verifies(old.Certificate(), "server"), true)

	// A backup may bring back the request of an earlier rotation.
	must.Equal(t, n.reach(v1.CAForget, "earlier").Stage, v1.CAIssue)

	must.Equal(t, n.reach(v1.CARetire, id).Stage, v1.CARetire)
	must.Equal(t, n.verifies(old.Certificate(), "server"), false)
	must.Equal(t, n.reach(v1.CAForget, id).Previous, pki.ID(old.Certificate()))
	must.Check(t, n.Trust(""))
	must.Equal(t, n.reach(v1.CAForget, id).Previous, "")
	must.Equal(t, n.files(), files)
	must.Equal(t, n.file("ca.crt"), pki.EncodeCerts(n.signer()))
}

func TestANewCAIsNeverOlderThanThePlanAsks(t *testing.T) {
	for _, ago := range []time.Duration{0, time.Minute, 5 * time.Minute, time.Hour} {
		after := metav1.NewTime(time.Now().Add(-ago).Truncate(time.Second))
		next := newNode(t, newCA(t)).Follow(&v1.CARotation{Stage: v1.CAPrepare, IssuedAfter: &after}).Next
		must.Equal(t, next.IssuedAt.Before(&after) || next.IssuedAt.After(time.Now()), false)
	}
}

func TestTheKeyTravelsOnlyEncrypted(t *testing.T) {
	old := newCA(t)
	sender, receiver := newNode(t, old), newNode(t, old)
	id := sender.trustBoth()
	key := sender.file(nextKeyFile)
	send := func() []byte {
		recipient := receiver.reach(v1.CAPrepare, id).Recipient
		request := &v1.CARotation{Stage: v1.CAPrepare, CA: id, EncryptFor: []string{recipient}}
		status := sender.Follow(request)
		must.Equal(t, sender.Follow(request), status)
		line := bytes.Split(key, []byte("\n"))[1]
		must.Equal(t, bytes.Contains(status.Encrypted[recipient], line) || bytes.Contains(must.Have(json.Marshal(status))(t), line), false)
		return status.Encrypted[recipient]
	}

	// An agent that has restarted cannot read what was sent to its predecessor.
	stale := send()
	receiver.identity = nil
	receiver.reach(v1.CAPrepare, id)
	must.Equal(t, receiver.Follow(&v1.CARotation{Stage: v1.CAPrepare, CA: id, Encrypted: stale}).Next, nil)

	// A node that was off gets the CA from a node that already signs with it.
	sender.reach(v1.CAIssue, id)
	status := receiver.Follow(&v1.CARotation{Stage: v1.CAPrepare, CA: id, Encrypted: send()})
	must.Equal(t, []string{status.CA.ID, status.Next.ID, status.Recipient}, []string{pki.ID(old.Certificate()), id, ""})
	must.Equal(t, receiver.file(nextKeyFile), key)
}

func TestAnInterruptedSwitchIsFinishedWithNoRequest(t *testing.T) {
	writes := []func(n node, both pki.Trust){
		func(n node, both pki.Trust) { must.Check(n.t, n.switchCA(both)) },
		func(n node, both pki.Trust) { n.put(trustFile, both.Switched().PEM()) },
		func(n node, _ pki.Trust) { n.put(keyFile, n.file(nextKeyFile)) },
		func(n node, _ pki.Trust) { must.Check(n.t, os.Remove(n.path(nextKeyFile))) },
		func(n node, both pki.Trust) {
			must.Have(n.nextPair("server", n.path("server.crt"), both.Switched()))(n.t)
		},
		func(n node, _ pki.Trust) { n.put("server.key", n.file("next/server.key")) },
		func(n node, both pki.Trust) {
			must.Have(n.nextPair(outside, n.path("..", outside+".crt"), both.Switched()))(n.t)
			n.put("../"+outside+".crt", nil)
		},
	}
	for done := range writes {
		old := newCA(t)
		n := newNode(t, old)
		id := n.trustBoth()
		both := must.Have(pki.LoadTrust(n.path(BothFile)))(t)
		for _, write := range writes[:done+1] {
			write(n, both)
		}
		must.Equal(t, n.reach("", "").Stage, v1.CAIssue)
		must.Equal(t, pki.ID(n.signer()), id)
		must.Equal(t, []bool{n.verifies(old.Certificate(), "server"), n.verifies(n.signer(), "peer"), n.verifies(n.signer(), "../"+outside)}, []bool{true, true, true})
	}
}

func TestAnAPIServerThatWasAwayGetsItsPair(t *testing.T) {
	n := newNode(t, newCA(t))
	id := n.trustBoth()
	n.Outside = ""
	must.Equal(t, n.reach(v1.CARetire, id).Stage, v1.CARetire)

	n.Outside = outside
	must.Equal(t, n.Follow(nil).Stage, "")
	must.Equal(t, n.Trust("") != nil, true)
	must.Equal(t, n.reach(v1.CARetire, id).Stage, v1.CARetire)
	must.Equal(t, n.verifies(n.signer(), "../"+outside), true)
}

func TestANodeWithItsFormerFilesBackCatchesUp(t *testing.T) {
	old := newCA(t)
	sender, n := newNode(t, old), newNode(t, old)
	id := sender.trustBoth()
	catchUp := func() {
		recipient := n.reach(v1.CAPrepare, id).Recipient
		sent := sender.Follow(&v1.CARotation{Stage: v1.CAPrepare, CA: id, EncryptFor: []string{recipient}})
		n.Follow(&v1.CARotation{Stage: v1.CAPrepare, CA: id, Encrypted: sent.Encrypted[recipient]})
		must.Check(t, n.Trust(sender.TrustedCAs()))
		must.Equal(t, n.reach(v1.CAIssue, id).Stage, v1.CAIssue)
		must.Equal(t, []any{pki.ID(n.signer()), n.verifies(n.signer(), "../"+outside)}, []any{id, true})
	}
	catchUp()

	must.Check(t, must.Have(old.Export())(t).Write(n.Path, "ca"))
	n.issueInto(n.Path, old, "server", "peer")
	n.issueInto(n.path(".."), old, outside)
	n.reach(v1.CAIssue, id)
	must.Equal(t, n.signer(), old.Certificate())
	catchUp()
}

func TestANodeThatKubeadmHasJoinedTakesPart(t *testing.T) {
	old := newCA(t)
	first := newNode(t, old)
	id := first.trustBoth()
	first.reach(v1.CAIssue, id)
	joined := newNode(t, must.Have(pki.LoadAuthority(first.Path))(t))
	joined.put(trustFile, first.file(trustFile))

	must.Equal(t, joined.reach(v1.CAIssue, id), first.reach(v1.CAIssue, id))
	must.Equal(t, joined.verifies(old.Certificate(), "server"), true)
	joined.reach(v1.CARetire, id)
	must.Check(t, joined.Trust(""))
	// A rollback brings the previous CA back.
	must.Check(t, joined.Trust(first.TrustedCAs()))
	must.Equal(t, joined.file(trustFile), first.file(trustFile))
}

func TestAnExternalCAWaitsForItsFiles(t *testing.T) {
	old, next := newCA(t), newCA(t)
	n := newNode(t, old)
	must.Check(t, os.Remove(n.path(keyFile)))
	waitsFor := func(parts ...string) {
		t.Helper()
		status := n.reach(v1.CAPrepare, "")
		for _, part := range parts {
			if !strings.Contains(status.Waiting, part) || status.Next != nil {
				t.Fatalf("%q is missing from %+v", part, status)
			}
		}
	}
	waitsFor(n.path(nextDir), "ca.crt, server.crt, server.key, peer.crt, peer.key, apiserver-etcd-client.crt, apiserver-etcd-client.key")

	n.issueInto(n.path(nextDir), next, "server", outside)
	n.issueInto(n.path(nextDir), old, "peer")
	n.put("next/ca.crt", old.CertPEM())
	waitsFor("has the key of the CA in use")
	n.put("next/ca.crt", append(next.CertPEM(), old.CertPEM()...))
	waitsFor("vouches for the CA in use")
	n.put("next/ca.crt", append([]byte("\ufeff"), bytes.ReplaceAll(next.CertPEM(), []byte("\n"), []byte("\r\n"))...))
	waitsFor("the new CA has not issued", "peer.crt")
	must.Check(t, must.Have(next.Issue("peer", []string{"localhost"}))(t).Write(n.path(nextDir), "peer"))
	waitsFor("peer.crt must name localhost, 192.0.2.1")
	n.issueInto(n.path(nextDir), next, "peer")

	// Giving the rotation up keeps the person's files.
	must.Equal(t, n.reach(v1.CAForget, n.reach(v1.CAPrepare, "").Next.ID).Next, nil)
	id := n.trustBoth()
	must.Equal(t, n.reach(v1.CAIssue, id).Stage, v1.CAIssue)
	must.Equal(t, []bool{n.verifies(old.Certificate(), "server"), n.verifies(next.Certificate(), "peer"), n.verifies(next.Certificate(), "../"+outside)}, []bool{true, true, true})
	must.Equal(t, n.reach(v1.CARetire, id).Stage, v1.CARetire)
	must.Equal(t, n.verifies(next.Certificate(), "server"), true)
}

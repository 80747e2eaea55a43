package agent

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// controllerName is the common name in the controller's client certificate.
const controllerName = "etcdplan-manager"

// leaves are the certificates that kubeadm renews only when it also upgrades etcd.
var leaves = []string{"server.crt", "peer.crt", "healthcheck-client.crt"}

// renewCertificates renews the leaf certificates that are due. No restart is needed, since etcd reads its
// certificates at each handshake. A certificate that cannot be renewed, as under an external CA, shows in the
// plan's status as its expiry nears.
func (a *agent) renewCertificates() {
	for _, file := range leaves {
		old, err := pki.LoadCertificate(a.pkiPath(file))
		if !a.journal.Managed || errors.Is(err, fs.ErrNotExist) || (err == nil && !pki.Due(old, time.Now())) {
			continue
		}
		if err == nil {
			err = a.renew(file, old)
		}
		switch {
		case err == nil:
			a.Log.Info("renewed a certificate", "file", file)
			delete(a.unrenewable, file)
		case a.unrenewable[file] != err.Error():
			a.Log.Error(err, "cannot renew a certificate", "file", file)
			a.unrenewable[file] = err.Error()
		}
	}
}

func (a *agent) renew(file string, old *x509.Certificate) error {
	authority, err := pki.LoadAuthority(a.PKIDir)
	if err != nil {
		return err
	}
	renewed, err := authority.Renew(old)
	if err != nil {
		return err
	}
	// The certificates after the first vouch for its CA.
	chain, err := certutil.CertsFromFile(a.pkiPath(file))
	if err != nil {
		return err
	}
	return fsutil.WriteAtomically(a.pkiPath(file), append(renewed, pki.EncodeCerts(chain[1:]...)...), 0o644)
}

// missingPairs returns the base names of the key pairs that lack a certificate or a key.
func (a *agent) missingPairs() (names []string) {
	for _, file := range leaves {
		name := strings.TrimSuffix(file, ".crt")
		_, certErr := os.Stat(a.pkiPath(file))
		if _, keyErr := os.Stat(a.pkiPath(name + ".key")); errors.Is(errors.Join(certErr, keyErr), fs.ErrNotExist) {
			names = append(names, name)
		}
	}
	return names
}

// canCertify returns an error if a new member here could not get valid certificates. It runs before the member
// is added to etcd.
func (a *agent) canCertify(address string) error {
	missing := a.missingPairs()
	if len(missing) > 0 {
		if _, err := pki.LoadAuthority(a.PKIDir); err != nil {
			return fmt.Errorf("%s.crt and its key must be provided, since they cannot be issued: %w", a.pkiPath(missing[0]), err)
		}
	}
	for _, name := range []string{"server", "peer"} {
		if slices.Contains(missing, name) {
			continue
		}
		cert, err := pki.LoadCertificate(a.pkiPath(name + ".crt"))
		if err == nil {
			err = cert.VerifyHostname(address)
		}
		if err != nil {
			return fmt.Errorf("%s must be replaced or deleted: %w", a.pkiPath(name+".crt"), err)
		}
	}
	return nil
}

// issueMissing issues the missing key pairs under kubeadm's names. It writes the certificate last, so that an
// interrupted pair still counts as missing.
func (a *agent) issueMissing(address string, moreNames ...string) error {
	for _, name := range a.missingPairs() {
		authority, err := pki.LoadAuthority(a.PKIDir)
		if err != nil {
			return err
		}
		commonName, hosts := a.Node, append([]string{a.Node, "localhost", address, "127.0.0.1", "::1"}, moreNames...)
		if name == "healthcheck-client" {
			commonName, hosts = "kube-etcd-healthcheck-client", nil
		}
		pair, err := authority.Issue(commonName, hosts)
		if err != nil {
			return err
		}
		if err := fsutil.RemoveDurably(a.pkiPath(name + ".crt")); err != nil {
			return err
		}
		if err := fsutil.WriteAtomically(a.pkiPath(name+".key"), pair.KeyPEM, private); err != nil {
			return err
		}
		if err := fsutil.WriteAtomically(a.pkiPath(name+".crt"), pair.CertPEM, 0o644); err != nil {
			return err
		}
		a.Log.Info("issued a certificate", "file", name+".crt")
	}
	return nil
}

func (a *agent) firstExpiry() *metav1.Time {
	var first *metav1.Time
	for _, file := range append([]string{"ca.crt"}, leaves...) {
		if cert, err := pki.LoadCertificate(a.pkiPath(file)); err == nil && (first == nil || cert.NotAfter.Before(first.Time)) {
			first = new(metav1.NewTime(cert.NotAfter))
		}
	}
	return first
}

// signature is the last answer to a signing request. It is reused until the request or the CA changes.
type signature struct {
	request string
	answer  *v1.SignedCertificate
}

func (a *agent) sign(request string) *v1.SignedCertificate {
	if request == "" {
		return nil
	}
	trusted, _ := os.ReadFile(a.pkiPath("ca.crt")) // loading the authority reports the error
	if earlier := a.signed.answer; a.signed.request == request && earlier.Error == "" && bytes.Equal([]byte(earlier.Authority), trusted) {
		return earlier
	}

	var certificate []byte
	authority, err := pki.LoadAuthority(a.PKIDir)
	if err == nil {
		certificate, err = authority.SignClient(request, controllerName)
	}
	a.signed = signature{request, &v1.SignedCertificate{Certificate: string(certificate), Authority: string(trusted)}}
	if err != nil {
		a.signed.answer = &v1.SignedCertificate{Error: logs.PlainText(err.Error())}
	}
	return a.signed.answer
}

package agent

import (
	"bytes"
	"crypto/x509"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runner"
)

// managerName is the common name in the manager's client certificate.
const managerName = "etcdplan-manager"

// leaves are the certificates that kubeadm renews only when it also upgrades etcd.
var leaves = []string{"server.crt", "peer.crt", "healthcheck-client.crt"}

// renewCertificates restarts nothing: etcd reads its certificates at each handshake. What
// cannot be renewed, as under an external CA, shows in the plan as its expiry nears.
func (a *agent) renewCertificates() {
	for _, file := range leaves {
		old, err := pki.LoadCertificate(a.pkiPath(file))
		if err != nil || !a.journal.Managed || !pki.Due(old, time.Now()) {
			continue
		}
		switch err := a.renew(file, old); {
		case err == nil:
			a.Log.Info("renewed a certificate", "file", file)
		case !a.unrenewable[file]:
			a.Log.Error(err, "cannot renew a certificate", "file", file, "expires", old.NotAfter)
			a.unrenewable[file] = true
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
	return writeAtomically(a.pkiPath(file), renewed, 0o644)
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

// signature is the last answer to a signing request, which stands until that or the CA changes.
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
		certificate, err = authority.SignClient(request, managerName)
	}
	a.signed = signature{request, &v1.SignedCertificate{Certificate: string(certificate), Authority: string(trusted)}}
	if err != nil {
		a.signed.answer = &v1.SignedCertificate{Error: runner.PlainText(err.Error())}
	}
	return a.signed.answer
}

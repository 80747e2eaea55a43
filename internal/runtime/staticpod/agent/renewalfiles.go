package agent

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/pki"
)

// certificateFile is the first certificate in a file.
type certificateFile struct {
	path string
	*x509.Certificate
}

func (c certificateFile) isValid() bool {
	now := time.Now()
	return !now.Before(c.NotBefore) && !now.After(c.NotAfter)
}

// nodeCertificates are the certificates that a renewal looks at.
type nodeCertificates struct {
	manifests directory
	// trusted are all the certificates in ca.crt, and ca is the first.
	trusted []*x509.Certificate
	ca      certificateFile
	// leaves are etcd's own certificates, and the API server's client certificate for etcd.
	leaves []certificateFile
	// unusable has the cause and the fix for each file that cannot be read or renewed.
	unusable []string
}

func (a *agent) readCertificates() (found nodeCertificates, err error) {
	observed := &observation{directory: a.readManifestsOrStopped()}
	a.addStoppedManifests(observed)
	found.manifests = observed.directory
	if observed.contents == nil {
		return found, observed.faults[0]
	}
	if etcd := observed.etcd; etcd != nil && etcd.isLegacy() {
		return found, fmt.Errorf("%s is another tool's manifest of etcd; renew the certificates with that tool", etcd.File)
	}
	if found.trusted, err = certutil.CertsFromFile(a.pkiPath("ca.crt")); err != nil {
		return found, fmt.Errorf("%w; put the file back, for example from another control-plane node", err)
	}
	found.ca = certificateFile{a.pkiPath("ca.crt"), found.trusted[0]}

	var paths []string
	for _, file := range leaves {
		// A node with no member needs none of these.
		if _, err := os.Stat(a.pkiPath(file)); observed.etcd != nil || !errors.Is(err, fs.ErrNotExist) {
			paths = append(paths, a.pkiPath(file))
		}
	}
	if path := found.apiServerFile("etcd-certfile"); path != "" && !slices.Contains(paths, path) {
		paths = append(paths, path)
	} else if _, exists := observed.contents[apiServerFile]; exists && observed.apiServer == nil {
		found.unusable = append(found.unusable, a.manifestPath(apiServerFile)+" cannot be parsed, so the API server's certificate for etcd was not found; correct that file")
	}
	for _, path := range paths {
		switch cert, err := pki.LoadCertificate(path); {
		case errors.Is(err, fs.ErrPermission):
			return found, err
		case err != nil:
			found.unusable = append(found.unusable, fmt.Sprintf("%v; put the file back from a backup", err))
		default:
			found.leaves = append(found.leaves, certificateFile{path, cert})
		}
	}
	return found, nil
}

// apiServerFile returns the node's path of the file that a flag of the API server names, or "".
func (n nodeCertificates) apiServerFile(flag string) string {
	server := n.manifests.apiServer
	if server == nil || server.Flags[flag] == "" {
		return ""
	}
	return cmp.Or(server.HostPath(server.Flags[flag]), server.Flags[flag])
}

// stale returns the certificates to issue again, with the CA first. The CA counts only once it is not valid, since a
// new CA costs a restart. A valid certificate that lasts as long as its CA has nothing to gain.
func (n nodeCertificates) stale() (stale []certificateFile) {
	if !n.ca.isValid() {
		stale = append(stale, n.ca)
	}
	for _, leaf := range n.leaves {
		endsFirst := func(ca *x509.Certificate) bool {
			return !ca.NotAfter.After(leaf.NotAfter) && leaf.CheckSignatureFrom(ca) == nil
		}
		if !leaf.isValid() || (pki.Due(leaf.Certificate, time.Now()) && !slices.ContainsFunc(n.trusted, endsFirst)) {
			stale = append(stale, leaf)
		}
	}
	return stale
}

func (n nodeCertificates) expiringCA() *Expiry {
	if !n.ca.isValid() || !pki.Due(n.ca.Certificate, time.Now()) {
		return nil
	}
	return &Expiry{n.ca.path, n.ca.NotAfter}
}

func (n nodeCertificates) expiredServing() *Expiry {
	path := n.apiServerFile("tls-cert-file")
	if cert, err := pki.LoadCertificate(path); err == nil && time.Now().After(cert.NotAfter) {
		return &Expiry{path, cert.NotAfter}
	}
	return nil
}

func (n nodeCertificates) faults() error {
	if len(n.unusable) == 0 {
		return nil
	}
	return errors.New(strings.Join(n.unusable, ". "))
}

// needsIssuer returns the error that names the files to replace, for a node that cannot sign them.
func (n nodeCertificates) needsIssuer(why string) error {
	var paths []string
	for _, file := range n.stale() {
		paths = append(paths, file.path)
	}
	restart := "Nothing needs a restart"
	if !n.ca.isValid() {
		restart = "Then restart etcd and the API server, which read the CA only when they start"
	}
	return fmt.Errorf("%s; have your CA issue these files again, with the same keys and names: %s. %s", why, strings.Join(paths, ", "), restart)
}

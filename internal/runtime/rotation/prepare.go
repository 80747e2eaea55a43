package rotation

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// prepare gets the requested CA, and returns both CAs. If another node has yet to send it, it returns both unchanged.
func (d *Dir) prepare(request *v1.CARotation, active, both pki.Trust) (pki.Trust, error) {
	if _, next := both.IDs(); next != "" && (request.CA == "" || request.CA == next) {
		return both, nil
	}
	if _, next := active.IDs(); next != "" && next != request.CA {
		// A program may still rely on another rotation's CA.
		return both, nil
	}

	var prepared pki.Trust
	var key []byte
	var err error
	switch {
	case request.CA == pki.ID(active.Own[0]) || (request.CA != "" && d.has(keyFile)):
		prepared, key = d.decrypt(request)
	case d.has(nextDir, trustFile) || !d.canCreate():
		prepared, key, err = d.readProvided(request, active)
	default:
		prepared, key, err = d.create(request, active)
	}
	if err != nil || prepared.Own == nil {
		return both, err
	}

	switch previous, next := prepared.IDs(); pki.ID(active.Own[0]) {
	case next:
		prepared = prepared.Switched()
	case previous:
		if prepared = prepared.Unswitched(); key != nil {
			err = d.write(nextKeyFile, key, private)
		}
	default:
		return both, fmt.Errorf("%s holds neither CA of the rotation; copy ca.crt and ca.key from a member's node, and issue this node's certificates again", d.path(trustFile))
	}
	if err != nil {
		return both, err
	}
	return prepared, d.write(BothFile, prepared.PEM(), public)
}

// canCreate is false for a CA that belongs to a larger PKI, whose owner must issue the next CA too.
func (d *Dir) canCreate() bool {
	authority, err := pki.LoadAuthority(d.Path)
	return err == nil && authority.CanCrossSign()
}

func earliest(request *v1.CARotation) time.Time {
	if request.IssuedAfter == nil {
		return time.Time{}
	}
	return request.IssuedAfter.Time
}

func (d *Dir) create(request *v1.CARotation, active pki.Trust) (both pki.Trust, key []byte, err error) {
	previous, err := pki.LoadAuthority(d.Path)
	if err != nil {
		return both, nil, err
	}
	next, err := pki.Successor(active.Own[0], d.ValidFrom(earliest(request)))
	if err != nil {
		return both, nil, err
	}
	cross, err := previous.CrossSign(next.Certificate())
	if err != nil {
		return both, nil, err
	}
	pair, err := next.Export()
	// Other CAs that a person has put in the file stay trusted.
	others := slices.DeleteFunc(slices.Clone(active.Own), func(ca *x509.Certificate) bool { return pki.Vouches([]*x509.Certificate{ca}, active.Own) })
	return pki.Trust{Own: active.Own, Next: slices.Insert(others, 0, next.Certificate()), Cross: cross}, pair.KeyPEM, err
}

// pairs returns the names of the pairs that this directory's programs use.
func (d *Dir) pairs() (names []string) {
	for _, name := range append([]string{d.Serving}, d.Others...) {
		if d.has(name + ".crt") {
			names = append(names, name)
		}
	}
	return names
}

// readProvided checks the files that a person has put in next. Its error says which files to place, or what is wrong with one.
func (d *Dir) readProvided(request *v1.CARotation, active pki.Trust) (both pki.Trust, key []byte, err error) {
	needed, names := []string{trustFile, keyFile}, []string(nil)
	if !d.has(keyFile) && !d.has(nextDir, keyFile) {
		if needed, names = needed[:1], d.pairs(); d.Outside != "" {
			names = append(names, d.Outside)
		}
		for _, name := range names {
			needed = append(needed, name+".crt", name+".key")
		}
	}
	if missing := slices.DeleteFunc(needed, func(file string) bool { return d.has(nextDir, file) }); len(missing) > 0 {
		return both, nil, fmt.Errorf("etcd's CA is external, so put these files from the new CA in %s: %s", d.path(nextDir), strings.Join(missing, ", "))
	}

	file := d.path(nextDir, trustFile)
	provided, err := pki.ParseTrust(d.readText(nextDir, trustFile))
	if err != nil {
		return both, nil, fmt.Errorf("%s must hold the new CA in PEM: %w", file, err)
	}
	switch ca, now := provided.Own[0], time.Now(); {
	case !ca.IsCA:
		return both, nil, fmt.Errorf("the first certificate in %s is not a CA's; put the CA that signs first", file)
	case pki.ID(ca) == pki.ID(active.Own[0]):
		return both, nil, fmt.Errorf("the CA in %s has the key of the CA in use; issue a CA with a new key", file)
	case request.CA != "" && pki.ID(ca) != request.CA:
		return both, nil, fmt.Errorf("%s holds another CA than the other nodes have; put the same CA on every node", file)
	case pki.Vouches(provided.Own, active.Own):
		return both, nil, fmt.Errorf("another certificate in %s vouches for the CA in use, so the trust in that CA could never end; leave only the new CA in the file", file)
	case ca.NotBefore.Before(earliest(request)):
		return both, nil, fmt.Errorf("the CA in %s is valid from %s, which is before spec.certificates.caIssuedAfter; provide a newer CA, or give that time",
			file, ca.NotBefore.UTC().Format(time.RFC3339))
	case now.Before(ca.NotBefore) || now.After(ca.NotAfter):
		return both, nil, fmt.Errorf("the CA in %s is not valid now; provide another CA, or set the node's clock", file)
	}

	both = pki.Trust{Own: active.Own, Next: provided.Own}
	if d.has(nextDir, keyFile) {
		key = d.readText(nextDir, keyFile)
		if _, err := pki.ParseAuthority(provided.PEM(), key); err != nil {
			return both, nil, fmt.Errorf("%s and its key: %w", file, err)
		}
	}
	for _, name := range names {
		err = errors.Join(err, d.checkProvided(name, both))
	}
	return both, key, err
}

// readText returns a file without the byte order mark that some editors write. It is empty if the file cannot be read.
func (d *Dir) readText(name ...string) []byte {
	content, _ := os.ReadFile(d.path(name...)) // parsing it fails, with the file's name
	return bytes.TrimPrefix(content, []byte("\ufeff"))
}

// checkProvided returns an error unless a pair in next can do all that the pair in use does.
func (d *Dir) checkProvided(name string, both pki.Trust) error {
	file := d.path(nextDir, name+".crt")
	pair, err := tls.X509KeyPair(d.readText(nextDir, name+".crt"), d.readText(nextDir, name+".key"))
	if err != nil {
		return fmt.Errorf("%s and its key: %w", file, err)
	}
	old, err := pki.LoadCertificate(d.path(name + ".crt"))
	if err != nil {
		// The pair lies outside, and is a client's.
		old = &x509.Certificate{Subject: pair.Leaf.Subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	}
	if pair.Leaf.CheckSignatureFrom(both.Switched().Own[0]) != nil {
		return fmt.Errorf("the new CA has not issued %s; issue it again", file)
	}
	if pair.Leaf.Subject.CommonName != old.Subject.CommonName {
		return fmt.Errorf("%s must have the common name %q, by which etcd may know it", file, old.Subject.CommonName)
	}
	hosts := slices.Clone(old.DNSNames)
	for _, ip := range old.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	for _, host := range hosts {
		if !slices.Contains(pair.Leaf.DNSNames, host) && pair.Leaf.VerifyHostname(host) != nil {
			return fmt.Errorf("%s must name %s, as the certificate in use does", file, strings.Join(hosts, ", "))
		}
	}
	for _, usage := range old.ExtKeyUsage {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: both.Switched().Alone().Pool(), KeyUsages: []x509.ExtKeyUsage{usage}}); err != nil {
			return fmt.Errorf("%s must be valid now, with the usages of the certificate in use; issue it again", file)
		}
	}
	return nil
}

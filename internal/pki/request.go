package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// clientLifetime is short, to limit the harm of a leaked key, because etcd revokes no certificate by default.
const clientLifetime = 30 * 24 * time.Hour

// Request is a new key, which stays in memory, and the request to sign it.
type Request struct {
	PEM string
	// CA is the ID of the only CA that may sign the request. If it is empty, any CA may.
	CA  string
	key *ecdsa.PrivateKey
}

// NewRequest generates a key and a signing request for it. The request names its CA, so that a key which may have
// leaked gets no certificate of the CA that follows.
func NewRequest(ca string) (*Request, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	request, err := certutil.MakeCSR(key, &pkix.Name{SerialNumber: ca}, nil, nil)
	return &Request{PEM: string(request), CA: ca, key: key}, err
}

// ClientTLS returns a configuration that presents the certificate that was issued for the request, and trusts
// the issuing authority.
func (r *Request) ClientTLS(certPEM, authorityPEM string) (*tls.Config, error) {
	certs, err := certutil.ParseCertsPEM([]byte(certPEM))
	if err != nil {
		return nil, err
	}
	if !r.key.PublicKey.Equal(certs[0].PublicKey) {
		return nil, errors.New("the certificate answers another request")
	}
	roots, err := certutil.NewPoolFromBytes([]byte(authorityPEM))
	if err != nil {
		return nil, err
	}
	pair := tls.Certificate{Certificate: [][]byte{certs[0].Raw}, PrivateKey: r.key, Leaf: certs[0]}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}

// SignClient issues a client certificate for a signing request in PEM. It takes only the public key from the
// request, so that the result is never a server's or a peer's certificate.
func (a *Authority) SignClient(requestPEM, commonName string) ([]byte, error) {
	block, _ := pem.Decode([]byte(requestPEM))
	if block == nil {
		return nil, errors.New("the signing request is not in PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the signing request: %w", err)
	}
	if ca := request.Subject.SerialNumber; ca != "" && ca != ID(a.cert) {
		return nil, fmt.Errorf("the request is for the CA %s, and this is the CA %s", ca, ID(a.cert))
	}
	template := newTemplate(commonName, clientLifetime)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	cert, err := a.sign(template, request.PublicKey)
	if err != nil {
		return nil, err
	}
	return encodeCert(cert), nil
}

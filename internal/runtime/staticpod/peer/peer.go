// Package peer is the port on which the agents of a control plane call each other with no API server.
//
// Both ends use the node's etcd peer certificate. The server admits only a certificate that may also serve, so
// the certificates of etcd's clients, such as the API server's, open no connection.
package peer

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdplan/etcdplan/internal/pki"
)

// DefaultPort follows the ports of the agent's probes and metrics.
const DefaultPort = 9481

// largestMessage limits a request or a reply in JSON.
const largestMessage = 4 << 20

// ErrUnreachable is in the error of a call that got no answer. The other node may still have carried the call out.
var ErrUnreachable = errors.New("its agent does not answer")

// Refusal is the error with which another node has answered a call.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// clientTLS reads the node's certificates. Both ends read them for each connection, so a renewal needs no restart.
func clientTLS(pkiDir string) (*tls.Config, error) {
	config, err := pki.LoadClientTLS(filepath.Join(pkiDir, "ca.crt"), filepath.Join(pkiDir, "peer.crt"), filepath.Join(pkiDir, "peer.key"))
	if err != nil {
		return nil, fmt.Errorf("loading etcd's peer certificate: %w", err)
	}
	config.MinVersion = tls.VersionTLS13
	return config, nil
}

func serverTLS(pkiDir string) (*tls.Config, error) {
	client, err := clientTLS(pkiDir)
	if err != nil {
		return nil, err
	}
	pair, err := client.GetClientCertificate(nil)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{*pair}, ClientCAs: client.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert,
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, VerifyConnection: admitOnlyMembers,
	}, nil
}

// admitOnlyMembers asks for the usage by name, because a certificate that names no usage passes for any.
func admitOnlyMembers(state tls.ConnectionState) error {
	if leaf := state.PeerCertificates[0]; !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		return fmt.Errorf("the certificate of %s may not serve, so it is not a member's", leaf.Subject.CommonName)
	}
	return nil
}

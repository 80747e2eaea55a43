package pod

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
)

const peerTimeout = 3 * time.Second

// checkSourcePeers calls each member of the cluster to migrate from, as a new member would, and returns the first
// problem or "".
func checkSourcePeers(ctx context.Context, sources []string, asClient *tls.Config, s secrets) string {
	if len(sources) == 0 {
		return ""
	}
	asPeer, err := pki.ParseClientTLS(s.server.Data[trustKey], s.server.Data[peerCertKey], s.server.Data[peerKeyKey])
	if err != nil {
		return fmt.Sprintf("the members' own certificates have yet to be issued (%v)", err)
	}
	// Go would otherwise send no certificate to a server that names another CA, which would hide the cause.
	asPeer.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &asPeer.Certificates[0], nil }
	members := etcd.NewClient(asClient)
	defer members.Close()

	for _, source := range sources {
		status := members.Probe(ctx, source)
		if !status.HasQuorum {
			continue
		}
		for _, peer := range status.Members {
			// etcd needs only one of a member's URLs to work.
			works := func(peerURL string) bool { return callPeer(ctx, peerURL, asPeer) == "" }
			if fault := callPeer(ctx, peer.PeerURL, asPeer); fault != "" && !peer.Learner && !slices.ContainsFunc(peer.PeerURLs()[1:], works) {
				return fmt.Sprintf("the member %q, at %s, %s", peer.Name, peer.PeerURL, fault)
			}
		}
		return ""
	}
	return "no member could be asked for its peers"
}

func callPeer(ctx context.Context, peerURL string, asPeer *tls.Config) string {
	if !strings.HasPrefix(peerURL, "https://") {
		return "talks to its peers without TLS, and etcdplan's members need TLS; turn peer TLS on there first"
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/version", nil)
	if err != nil {
		return "has a peer URL that is not valid; correct it with `etcdctl member update`"
	}
	response, err := (&http.Transport{TLSClientConfig: asPeer, DisableKeepAlives: true}).RoundTrip(request)
	if err == nil {
		_ = response.Body.Close()
		return ""
	}

	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch fault := etcd.TLSFault(ctx, peerURL, asPeer); {
	case untrusted:
		return fmt.Sprintf("has a peer certificate that etcdplan's members would not trust (%s); name its CA in spec.pods.tls.secretRef, or add it to that Secret's ca.crt", fault)
	case fault != "":
		return fmt.Sprintf("rejects the peer certificate of etcdplan's members (%s); name its CA in spec.pods.tls.secretRef, or add etcdplan's CA to its --peer-trusted-ca-file", fault)
	default:
		return fmt.Sprintf("cannot be reached as a peer (%s); every member must be up, and its peer URL reachable from pods", etcd.Cause(err))
	}
}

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

// peerFault calls each member of the cluster to take over from, as a new member would. It is
// empty too if that cluster does not answer, which the planner sees for itself.
func peerFault(ctx context.Context, sources []string, asClient *tls.Config, s secrets) string {
	if len(sources) == 0 {
		return ""
	}
	asPeer, err := pki.ParseClientTLS(s.server.Data[trustKey], s.server.Data[peerCertKey], s.server.Data[peerKeyKey])
	if err != nil {
		return "the members' own certificates have yet to be issued"
	}
	// Go would otherwise send none to a server that names another CA, and hide the cause.
	asPeer.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &asPeer.Certificates[0], nil }
	members := etcd.NewClient(asClient)
	defer members.Close()

	for _, source := range sources {
		answer := members.Ask(ctx, source)
		if !answer.Quorate {
			continue
		}
		for _, peer := range answer.Members {
			if fault := callPeer(ctx, peer.PeerURL, asPeer); fault != "" && !peer.Learner {
				return fmt.Sprintf("the member %q, at %s, %s", peer.Name, peer.PeerURL, fault)
			}
		}
		return ""
	}
	return "no member could be asked for its peers"
}

func callPeer(ctx context.Context, peerURL string, asPeer *tls.Config) string {
	if !strings.HasPrefix(peerURL, "https://") {
		return "talks to its peers without TLS, and ours need it; turn peer TLS on there first"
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

	hungUp := func(sign string) bool { return strings.Contains(err.Error(), sign) }
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "has a peer certificate that ours would not trust; name its CA in spec.pods.tls.secretRef, or add it to that Secret's ca.crt"
	} else if slices.ContainsFunc([]string{"tls: ", "EOF", "connection reset", "broken pipe"}, hungUp) {
		return "does not take our peer certificate; name its CA in spec.pods.tls.secretRef, or add ours to its --peer-trusted-ca-file"
	}
	return "cannot be reached as a peer; every member must be up, and its peer URL reachable from pods"
}

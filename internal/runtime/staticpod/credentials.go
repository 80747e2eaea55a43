package staticpod

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

// signingTimeout is how long the controller waits for an agent to sign before it reports a problem. It includes
// the time to pull the agent's image.
const signingTimeout = 30 * time.Second

// credentials are the controller's client certificate and key for etcd. The key never leaves the process.
type credentials struct {
	request   *pki.Request
	askedAt   time.Time
	answered  bool
	tls       *tls.Config
	authority []byte
}

// fillIn sets the observation's TLS configuration, or else an ObserveError that says why etcd cannot be observed.
func (c *credentials) fillIn(observed *platform.Observation, members []v1.EtcdMember, dir string) error {
	provided, err := c.load(dir)
	if err == nil && provided {
		observed.ProvidedCA = providedCA(dir)
	} else if err == nil {
		if err = c.collect(observed.Hosts, members); err == nil {
			observed.SigningRequest = c.request.PEM
		}
	}
	if observed.TLS = c.tls; err == nil && (c.tls == nil || len(observed.Hosts) == 0) {
		observed.ObserveError = c.observeError(observed.Hosts, members)
	}
	return err
}

// load reads a client certificate from dir, if the user has provided one.
func (c *credentials) load(dir string) (provided bool, err error) {
	authority, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if dir == "" || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil && (c.request != nil || !bytes.Equal(authority, c.authority)) {
		var config *tls.Config
		if config, err = pki.LoadClientTLS(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")); err == nil {
			*c = credentials{tls: config, authority: authority}
		}
	}
	if err != nil {
		return true, fmt.Errorf("loading the client certificate for etcd: %w", err)
	}
	return true, nil
}

// providedCA returns the ID of the CA in dir that has issued the client certificate there.
func providedCA(dir string) string {
	// Both files have just been loaded.
	trust, _ := pki.LoadTrust(filepath.Join(dir, "ca.crt"))
	cert, _ := os.ReadFile(filepath.Join(dir, "tls.crt"))
	for _, ca := range trust.Certificates() {
		if pki.IssuedBy(ca, cert) {
			return pki.ID(ca)
		}
	}
	return "unknown"
}

// collect takes a certificate that an agent has signed, and keeps it while any agent still signs with the same CAs.
// It requests a certificate for a new key before the old one expires, and after a rotation of the CA. It uses the old
// certificate until the new one arrives.
func (c *credentials) collect(hosts []cluster.Host, members []v1.EtcdMember) error {
	var asked string
	if c.request != nil {
		asked = c.request.CA
	}
	if ca := currentCA(hosts, asked); c.request == nil || ca != asked || (c.answered && pki.Due(c.tls.Certificates[0].Leaf, time.Now())) {
		request, err := pki.NewRequest(ca)
		if err != nil {
			return err
		}
		c.request, c.askedAt, c.answered = request, time.Now(), false
	}

	var offers []credentials
	for _, member := range members {
		if signed := member.Status.Signed; signed != nil {
			if config, err := c.request.ClientTLS(signed.Certificate, signed.Authority); err == nil {
				offers = append(offers, credentials{tls: config, authority: []byte(signed.Authority)})
			}
		}
	}
	stillOffered := c.answered && slices.ContainsFunc(offers, func(offer credentials) bool { return bytes.Equal(offer.authority, c.authority) })
	if len(offers) > 0 && !stillOffered {
		c.tls, c.authority, c.answered = offers[0].tls, offers[0].authority, true
	}
	return nil
}

// currentCA returns the ID of the CA that should sign for the controller, or else the ID that was asked for last. It
// ignores a node whose agent is down, because that node's report may be from before a rotation, or from a backup.
func currentCA(hosts []cluster.Host, asked string) string {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h cluster.Host) bool { return !h.Reporting || h.Status.Certificates == nil })
	if slices.ContainsFunc(hosts, func(h cluster.Host) bool { return h.Status.MemberID != "" }) {
		hosts = slices.DeleteFunc(hosts, func(h cluster.Host) bool { return h.Status.MemberID == "" })
	}
	var candidates []string
	for _, host := range hosts {
		ca := host.Status.Certificates.CA.ID
		if !slices.ContainsFunc(hosts, func(h cluster.Host) bool { return h.Status.Certificates.Previous == ca }) {
			candidates = append(candidates, ca)
		}
	}
	if len(candidates) == 0 || slices.Contains(candidates, asked) {
		return asked
	}
	return candidates[0]
}

// observeError explains why the controller has no certificate, or no node to observe.
func (c *credentials) observeError(hosts []cluster.Host, members []v1.EtcdMember) *cluster.Event {
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	failed := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Status.Signed != nil && m.Status.Signed.Error != "" })

	switch {
	case len(hosts) == 0:
		return &cluster.Event{Reason: v1.ReasonWaitingForHosts, Message: "no node is selected; correct spec.staticPods.nodeSelector"}
	case time.Since(c.askedAt) < signingTimeout:
		return &cluster.Event{Reason: v1.ReasonProgressing, Message: "waiting for an agent to sign the controller's certificate for etcd"}
	case failed >= 0:
		return &cluster.Event{Reason: v1.ReasonHostError, Message: fmt.Sprintf(
			"%s cannot sign the controller's certificate for etcd (%s); with an external CA, provide the Secret etcdplan-etcd-client",
			members[failed].Name, members[failed].Status.Signed.Error)}
	default:
		return &cluster.Event{Reason: v1.ReasonAgentUnavailable, Message: fmt.Sprintf(
			"no agent on %s has signed the controller's certificate for etcd; check the pods of the DaemonSet etcdplan-agent", strings.Join(names, ", "))}
	}
}

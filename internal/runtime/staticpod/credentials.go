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

// signingTakes is how long the agents may need, an image pull included, before their silence is news.
const signingTakes = 30 * time.Second

// credentials are the manager's for etcd. Their key never leaves the process.
type credentials struct {
	request   *pki.Request
	askedAt   time.Time
	answered  bool
	tls       *tls.Config
	authority []byte
}

// fillIn gives the observation its credentials, or else its obstacle.
func (c *credentials) fillIn(seen *platform.Observation, members []v1.EtcdMember, dir string) error {
	provided, err := c.load(dir)
	if err == nil && !provided {
		if err = c.collect(members); err == nil {
			seen.SigningRequest = c.request.PEM
		}
	}
	if seen.TLS = c.tls; err == nil && (c.tls == nil || len(seen.Hosts) == 0) {
		seen.ObserveError = c.obstacle(seen.Hosts, members)
	}
	return err
}

// load takes credentials that a person has provided, if there are any.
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

// collect keeps a certificate while some agent still vouches for its authority. It asks for
// the next in good time, and uses the old one until that comes.
func (c *credentials) collect(members []v1.EtcdMember) error {
	if c.request == nil || c.answered && pki.Due(c.tls.Certificates[0].Leaf, time.Now()) {
		request, err := pki.NewRequest()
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
	vouched := c.answered && slices.ContainsFunc(offers, func(offer credentials) bool { return bytes.Equal(offer.authority, c.authority) })
	if len(offers) > 0 && !vouched {
		c.tls, c.authority, c.answered = offers[0].tls, offers[0].authority, true
	}
	return nil
}

func (c *credentials) obstacle(hosts []cluster.Host, members []v1.EtcdMember) *cluster.Event {
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	failed := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Status.Signed != nil && m.Status.Signed.Error != "" })

	switch {
	case len(hosts) == 0:
		return &cluster.Event{Reason: v1.ReasonWaitingForHosts, Message: "no node is selected; correct spec.staticPods.nodeSelector"}
	case time.Since(c.askedAt) < signingTakes:
		return &cluster.Event{Reason: v1.ReasonProgressing, Message: "waiting for an agent to sign the manager's certificate for etcd"}
	case failed >= 0:
		return &cluster.Event{Reason: v1.ReasonHostError, Message: fmt.Sprintf(
			"%s cannot sign the manager's certificate for etcd (%s); with an external CA, provide the Secret etcdplan-etcd-client",
			members[failed].Name, members[failed].Status.Signed.Error)}
	default:
		return &cluster.Event{Reason: v1.ReasonAgentUnavailable, Message: fmt.Sprintf(
			"no agent on %s has signed the manager's certificate for etcd; look at the DaemonSet etcdplan-agent", strings.Join(names, ", "))}
	}
}

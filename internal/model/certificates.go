package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// UseCA gives every host a CA. Until then, the model has no certificates.
func (c *Cluster) UseCA(issuedAt time.Time) {
	for _, host := range c.Hosts {
		host.Actual.Certificates = &v1.CertificatesStatus{CA: v1.CA{ID: "ca1", IssuedAt: metav1.NewTime(issuedAt)}}
		host.Trusts, host.APIServerTrusts = []string{"ca1"}, []string{"ca1"}
	}
	c.React()
}

// readCAs returns the IDs of the CAs that a program trusts if it starts on the host now.
func (h *Host) readCAs(trustedCAs string) []string {
	switch cas := h.Actual.Certificates; {
	case trustedCAs != "":
		return strings.Split(trustedCAs, ",")
	case cas != nil:
		return []string{cas.CA.ID}
	default:
		return nil
	}
}

// fileHolds returns what the host's ca.crt holds, and whether any program reads that file.
func (h *Host) fileHolds() (trustedCAs string, inUse bool) {
	switch actual := h.Actual; {
	case actual.Config != nil:
		return actual.Config.TrustedCAs, true
	case actual.APIServer != nil:
		return h.leftInFile, true
	default:
		return "", false
	}
}

// copyCAs gives a new host the files of a member's host, as kubeadm does. It copies no key of a CA that does not sign yet.
func (c *Cluster) copyCAs(host *Host) {
	if host.Actual.Certificates != nil {
		return
	}
	hasCAs := func(h *Host) bool { return h.Actual.Certificates != nil }
	from := cmp.Or(c.firstHost(func(h *Host) bool { return hasCAs(h) && c.Voting(h) }), c.firstHost(func(h *Host) bool { return hasCAs(h) && h.Actual.Config != nil }), c.firstHost(hasCAs))
	if from == nil {
		return
	}
	cas := &v1.CertificatesStatus{CA: from.Actual.Certificates.CA}
	if host.leftInFile, _ = from.fileHolds(); host.leftInFile != "" && from.Actual.Certificates.Previous != "" {
		cas.Previous, cas.Stage = from.Actual.Certificates.Previous, v1.CARetire
	}
	if host.Actual.Certificates = cas; host.Actual.APIServer != nil {
		host.Actual.APIServer.TrustedCAs, host.APIServerTrusts = host.leftInFile, host.readCAs(host.leftInFile)
	}
}

// followRotation brings each host whose runner is up to its stage of a CA rotation. Members in pods share one set of files.
func (c *Cluster) followRotation() {
	first := c.firstHost(func(h *Host) bool { return h.Actual.Certificates != nil })
	if first == nil {
		return
	}
	for _, host := range c.Hosts {
		if host.Reporting {
			c.copyCAs(host)
		}
	}
	if !c.SchedulesMembers {
		for _, host := range c.Hosts {
			if host.Reporting && !host.Late {
				c.follow(host.Actual.Certificates, host.Spec.CARotation, host)
			}
		}
		return
	}

	members := slices.DeleteFunc(slices.Clone(c.Hosts), func(h *Host) bool { return h.Actual.Config == nil })
	var request *v1.CARotation
	for _, host := range members {
		request = cluster.FurthestRotation(request, host.Spec.CARotation)
	}
	c.follow(first.Actual.Certificates, request, members...)
	for _, host := range c.Hosts {
		host.Actual.Certificates = first.Actual.Certificates.DeepCopy()
	}
}

// follow does what a request asks with the files of some hosts. The request may be nil.
func (c *Cluster) follow(cas *v1.CertificatesStatus, request *v1.CARotation, users ...*Host) {
	allHold := func(trustedCAs string) bool {
		return !slices.ContainsFunc(users, func(h *Host) bool {
			held, inUse := h.fileHolds()
			return inUse && held != trustedCAs
		})
	}
	// On a host with no member, ca.crt may return to the CAs that the API server runs with.
	realign := func(trustedCAs string) {
		if h := users[0]; h.Actual.Config == nil && h.Actual.APIServer != nil && h.Actual.APIServer.TrustedCAs == trustedCAs {
			h.leftInFile = trustedCAs
		}
	}
	if cas.Recipient, cas.Encrypted, cas.Unproven = "", nil, ""; request == nil {
		return
	}
	if request.Stage == v1.CAForget {
		if request.CA != cas.NewCA() {
			return
		}
		if cas.Previous != "" {
			cas.Stage = v1.CARetire
		}
		if realign(""); allHold("") {
			cas.Next, cas.Previous, cas.Stage = nil, "", ""
		}
		return
	}

	holds := func(cas *v1.CertificatesStatus) bool {
		return cas != nil && request.CA != "" && cas.NewCA() == request.CA
	}
	switch sender := c.firstHost(func(h *Host) bool { return holds(h.Actual.Certificates) }); {
	case request.CA == "":
		if cas.Next == nil && cas.Previous == "" && allHold("") {
			c.lastCA++
			cas.Next = &v1.CA{ID: cmp.Or(c.NamedCA, fmt.Sprint("ca", 1+c.lastCA)), IssuedAt: metav1.NewTime(c.Now)}
			if request.IssuedAfter != nil {
				// The CA is as old as it may be, so that any later time asks for another.
				cas.Next.IssuedAt = *request.IssuedAfter
			}
		}
		return
	case holds(cas):
	case request.Encrypted == nil || sender == nil:
		cas.Recipient = "to " + users[0].Name
		return
	case cas.CA.ID == request.CA:
		sent := sender.Actual.Certificates
		if cas.Previous, cas.Stage = sent.Previous, v1.CARetire; sent.Next != nil {
			cas.Previous = sent.CA.ID
		}
	default:
		sent := sender.Actual.Certificates
		cas.Next, cas.Previous, cas.Stage = new(*cmp.Or(sent.Next, &sent.CA)), "", ""
	}
	for _, recipient := range request.EncryptFor {
		if cas.Encrypted == nil {
			cas.Encrypted = map[string][]byte{}
		}
		cas.Encrypted[recipient] = []byte(request.CA)
	}

	if request.Stage == v1.CAPrepare {
		return
	}
	if cas.Next != nil {
		realign(v1.BothCAs(cas.CA.ID, cas.Next.ID))
	}
	if cas.Next != nil && allHold(v1.BothCAs(cas.CA.ID, cas.Next.ID)) {
		if cas.CA, cas.Previous, cas.Next = *cas.Next, cas.CA.ID, nil; c.NamedCA == cas.CA.ID {
			c.NamedCA = ""
		}
	}
	// In pods, the previous CA signs the serving certificate itself, so every member must trust that CA.
	if cas.Previous != "" && (request.Stage == v1.CARetire || !c.SchedulesMembers || allHold(v1.BothCAs(cas.Previous, cas.CA.ID))) {
		cas.Stage = request.Stage
	}
}

// admitCAs is a runner's own check before it starts a program with other CAs.
func (h *Host) admitCAs(trustedCAs string) error {
	if held, inUse := h.fileHolds(); inUse && held == trustedCAs {
		return nil
	}
	return runner.AdmitsCAs(h.Actual.Certificates, trustedCAs)
}

func (h *Host) restartAPIServerWith(trustedCAs string) error {
	if config := h.Actual.Config; config != nil && config.TrustedCAs != trustedCAs {
		return errors.New("the node's member must restart with these CAs first")
	}
	if err := h.admitCAs(trustedCAs); err != nil {
		return err
	}
	h.leftInFile = trustedCAs
	return nil
}

//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

// A rotation's stages, by the words of their steps.
const (
	trustsNew, issues  = "trust the new CA too", "issue every certificate"
	cutsOff, distrusts = "cut off clients", "stop trusting the previous CA"
	apiServer          = "have its API server "
)

const longestRotationPause = 1500 * time.Millisecond

func newCA(s *spec)         { s.Certificates.CAIssuedAfter = time.Now().UTC().Format(time.RFC3339) }
func endPreviousCA(s *spec) { s.Certificates.TrustPreviousCA = new(false) }

// killInStages waits for a step of each stage in turn, and calls kill with that step's member, which may be "".
func (c *testCluster) killInStages(kill func(member string), stages ...string) {
	c.t.Helper()
	for _, stage := range stages {
		var step *v1.Claim
		c.eventually(func() error {
			step = get(c, c.key.Namespace, c.key.Name, &v1.EtcdJournal{}).Spec.Step
			return same("a step to "+stage+" is in progress", step != nil && strings.HasPrefix(step.Description, stage), true)
		})
		c.t.Logf("killing during the step to %s", step.Summary)
		kill(step.Member)
	}
}

func (c *testCluster) expectShortPause(longestMs int64, limit time.Duration) {
	c.t.Helper()
	if pause := time.Duration(longestMs) * time.Millisecond; pause > limit {
		c.t.Errorf("writes paused for %s, which is over %s", pause, limit)
	}
}

// admits reports whether etcd answers a client on a new connection.
func admits(client *tls.Config, url string) bool {
	caller := http.Client{Transport: &http.Transport{TLSClientConfig: client, DisableKeepAlives: true}, Timeout: promptly}
	response, err := caller.Get(url + "/version")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// withRootsOf returns a client that has one client's certificate, and trusts another client's CAs.
func withRootsOf(client, other *tls.Config) *tls.Config {
	mixed := client.Clone()
	mixed.RootCAs = other.RootCAs
	return mixed
}

func TestAControlPlaneRotatesItsCA(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adopt()
	c.forgetEvents()
	previous, first, ids := c.etcdTLS(), c.nodes[0], c.nodes[0].memberIDs()
	const keys = `cd /etc/kubernetes/pki; sha256sum etcd/ca.key etcd/server.key etcd/peer.key etcd/healthcheck-client.key apiserver-etcd-client.key | cut -c1-64`
	var oldKeys string
	for _, n := range c.nodes {
		oldKeys += n.sh(keys)
	}
	kubernetesCA := c.sameFile(c.nodes, "/etc/kubernetes/pki/ca.crt")
	kill := func(member string) {
		n := c.nodes[1]
		if member != "" {
			n = c.node(member)
		}
		// The agent's container may be waiting for its next start.
		c.eventually(func() error { return same("the agent on "+n.name+" runs", len(n.containers(agentPods)) > 0, true) })
		n.killContainers(agentPods)
		c.killController()
	}
	rotate := func(t *testing.T, edit change, stages ...string) *v1.EtcdLifecyclePlan {
		t.Helper()
		finish, began := c.startTraffic(), time.Now()
		c.edit(edit)
		c.killInStages(kill, stages...)
		plan := c.awaitReady()
		observed := finish()
		t.Logf("%.0f s; %+v; at most %d API servers down; API gaps of %v", time.Since(began).Seconds(), observed.writes, observed.mostDown, observed.longestGaps)
		c.expectShortPause(observed.writes.LongestPauseMs, longestRotationPause)
		expect(t, "every API server was down at once", observed.mostDown == len(c.nodes), false)
		expect(t, "member IDs", first.memberIDs(), ids)
		return plan
	}

	c.scenario("OneCommitReplacesTheCA", func(t *testing.T) {
		// The writer has only the previous CA's files.
		plan := rotate(t, newCA, trustsNew, apiServer+trustsNew, issues)
		expectText(t, strings.Join(plan.Status.Warnings, "\n"), "still trusts its previous CA", "cuts off")
		newKey := strings.Split(first.read(pkiDir+"/ca.key"), "\n")[1]
		for _, n := range c.nodes {
			for key := range strings.FieldsSeq(n.sh(keys)) {
				expect(t, "a key on "+n.name+" is as before", strings.Contains(oldKeys, key), false)
			}
			expect(t, "the CA on "+n.name, pki.ID(must.Have(n.keyPair("ca"))(t).Leaf), plan.Status.CA.ID)
			expect(t, n.name+" admits the previous CA's client, and its API server", []bool{admits(previous, n.etcdURL), admits(n.etcdCredentials(), n.etcdURL)}, []bool{true, true})
			_, err := n.try("", `grep -rqF -e "$1" /var/log/pods "$2"`, newKey, stateDir)
			expect(t, "the new key is in a log or in the state of "+n.name, err == nil, false)
		}
		expect(t, "the new key is in the API", strings.Contains(c.kubectl("", "get", "-A", "-o", "yaml", "etcdmembers,etcdjournals,elp,events,configmaps"), newKey), false)
		must.Check(t, kubernetesCA())
	})

	c.scenario("KubeadmRenewsUnderTheNewCA", func(t *testing.T) {
		before := first.served()
		first.sh(`kubeadm certs renew all; kubeadm certs check-expiration`)
		c.within(promptly, func() error {
			return same("the previous CA's client is admitted", admits(previous, first.etcdURL), true)
		})
		expect(t, "the certificate is as before", first.served().Equal(before), false)
		expect(t, "the API server is admitted", admits(first.etcdCredentials(), first.etcdURL), true)
	})

	c.credentials = first.etcdCredentials()

	c.scenario("ASecondCommitEndsTheTrust", func(t *testing.T) {
		plan := rotate(t, endPreviousCA, cutsOff, distrusts, apiServer+distrusts)
		expect(t, "warnings", plan.Status.Warnings, nil)
		for _, n := range c.nodes {
			expect(t, n.name+" admits the previous CA's certificate", admits(withRootsOf(previous, c.credentials), n.etcdURL), false)
			expect(t, "the previous CA vouches for "+n.name, admits(withRootsOf(c.credentials, previous), n.etcdURL), false)
			expect(t, "the files of "+n.name, n.list(pkiDir), []string{"ca.crt", "ca.key", "healthcheck-client.crt", "healthcheck-client.key", "peer.crt", "peer.key", "server.crt", "server.key"})
			expect(t, "certificates in ca.crt", strings.Count(n.read(pkiDir+"/ca.crt"), "BEGIN"), 1)
			_, err := n.try("", `grep -qF apiserver-etcd-client /etc/kubernetes/manifests/etcdplan-*`)
			expect(t, "the standby still mounts the API server's key", err == nil, false)
		}
	})

	c.scenario("KubeadmUpgradesUnderTheNewCA", func(t *testing.T) {
		n, noStep := c.nodes[2], c.noNewStep()
		before := n.etcdCredentials().Certificates[0].Leaf
		n.kubeadmUpgradeApply()
		expect(t, "the API server's certificate is as before", n.etcdCredentials().Certificates[0].Leaf.Equal(before), false)
		n.awaitQuorum()
		for _, member := range c.nodes {
			expect(t, member.name+" admits that API server", admits(n.etcdCredentials(), member.etcdURL), true)
		}
		c.eventually(n.query)
		expect(t, "warnings", c.awaitReady().Status.Warnings, nil)
		c.throughout(aWhile, noStep)
	})

	c.scenario("ANewNodeJoins", func(t *testing.T) {
		c.lab("upload-certs")
		joiner := c.join("n4")
		c.edit(members(4))
		plan := c.awaitReady()
		expect(t, "healthy", plan.Status.Healthy, "4/4")
		expect(t, "the CA on "+joiner.name, pki.ID(must.Have(joiner.keyPair("ca"))(t).Leaf), plan.Status.CA.ID)
		c.eventually(joiner.query)
	})
}

func TestPodsRotateTheirCA(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "rotation")
	c.apply(inPods())
	c.awaitReady()
	c.forgetEvents()
	previous, url, oldKeys := c.asApplication(), c.clientServiceURL(), []string{}
	for _, suffix := range []string{"-ca", "-server", "-client"} {
		oldKeys = append(oldKeys, string(c.secret(suffix).Data["tls.key"]), string(c.secret(suffix).Data["peer.key"]))
	}
	rotate := func(t *testing.T, edit change, stages ...string) *v1.EtcdLifecyclePlan {
		t.Helper()
		finish, began := c.startWriting(), time.Now()
		c.edit(edit)
		c.killInStages(func(string) { c.killController() }, stages...)
		plan := c.awaitReady()
		t.Logf("%.0f s", time.Since(began).Seconds())
		c.expectShortPause(finish().LongestPauseMs, longestRotationPause)
		return plan
	}
	eachAdmits := func(client *tls.Config, want bool) (err error) {
		client = client.Clone()
		client.ServerName = "localhost"
		for name, pod := range c.memberPods() {
			err = errors.Join(err, same(name+" admits the client", admits(client, "https://"+pod.Status.PodIP+":2379"), want))
		}
		return err
	}

	c.scenario("OneCommitReplacesTheCA", func(t *testing.T) {
		// The writer has only the previous CA's files.
		plan := rotate(t, newCA, trustsNew, issues)
		expectText(t, strings.Join(plan.Status.Warnings, "\n"), "has not reloaded the Secret "+c.key.Name+"-client")
		for _, suffix := range []string{"-ca", "-server", "-client"} {
			for _, key := range []string{"tls.key", "peer.key"} {
				current := string(c.secret(suffix).Data[key])
				expect(t, key+" in "+suffix+" is as before", current != "" && strings.Contains(strings.Join(oldKeys, ""), current), false)
			}
		}
		must.Check(t, errors.Join(eachAdmits(previous, true), eachAdmits(c.asApplication(), true)))
	})

	c.scenario("ASecondCommitEndsTheTrust", func(t *testing.T) {
		expect(t, "warnings", rotate(t, endPreviousCA, cutsOff, distrusts).Status.Warnings, nil)
		current := c.asApplication()
		must.Check(t, errors.Join(eachAdmits(current, true), eachAdmits(withRootsOf(previous, current), false), eachAdmits(withRootsOf(current, previous), false)))
		expect(t, "entries in the CA's Secret", len(c.secret("-ca").Data), 2)
		expect(t, "the Service admits the previous CA's client", admits(previous, url), false)
	})

	c.scenario("NamingAnotherCADoesTheSame", func(t *testing.T) {
		company := must.Have(pki.NewAuthorityFrom("company", time.Now()))(t)
		pair := must.Have(company.Export())(t)
		c.putSecret("company-ca", map[string]string{"tls.crt": string(pair.CertPEM), "tls.key": string(pair.KeyPEM)})
		before := c.asApplication()
		plan := rotate(t, func(s *spec) { s.Certificates.TrustPreviousCA = nil; ownCA("company-ca")(s) })
		expect(t, "the CA", plan.Status.CA.ID, pki.ID(company.Certificate()))
		expect(t, "the client's issuer", company.Issued(c.secret("-client").Data["tls.crt"]), true)
		must.Check(t, errors.Join(eachAdmits(before, true), eachAdmits(c.asApplication(), true)))
	})
}

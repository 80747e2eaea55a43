package agent

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

// prepareCA gives the host a CA with its key, and then the next CA. It returns the configuration that trusts both.
func (h *host) prepareCA() v1.MemberConfig {
	authority, err := pki.NewAuthority("etcd-ca")
	h.must(err)
	pair, err := authority.Export()
	h.must(err)
	h.must(pair.Write(h.PKIDir, "ca"))
	status := h.report(v1.EtcdMemberSpec{CARotation: &v1.CARotation{Stage: v1.CAPrepare}})
	both := *status.Config
	both.TrustedCAs = v1.BothCAs(status.Certificates.CA.ID, status.Certificates.Next.ID)
	return plan.Rehash(both)
}

func TestALocalRollbackPutsTheCAsBack(t *testing.T) {
	for _, rebootAt := range []string{"never", "stopped", "started", "stopped again"} {
		h := newHost(t)
		both := h.prepareCA()
		before, err := os.ReadFile(h.pkiPath("ca.crt"))
		h.must(err)
		reach := func(point string) {
			if point == rebootAt {
				h.boot(h.Options)
			}
		}
		h.beginRestart(both)
		reach("stopped")
		expect(t, "the configuration", *h.waitOut().Config, both)
		expect(t, "the kubelet sees no change", h.manifest(etcdFile) == h.original, false)
		reach("started")
		h.waitOut()
		reach("stopped again")

		status := h.waitOut()
		after, err := os.ReadFile(h.pkiPath("ca.crt"))
		h.must(err)
		expect(t, "the outcome", status.Outcome, v1.OutcomeFellBack)
		expect(t, "the configuration", *status.Config, config("3.6.5"))
		expect(t, "the files", []string{h.manifest(etcdFile), string(after)}, []string{h.original, string(before)})
	}
}

func TestARestartWithAnUnknownCAIsRefused(t *testing.T) {
	h := newHost(t)
	unknown := h.prepareCA()
	unknown.TrustedCAs += "0"
	h.beginRestart(plan.Rehash(unknown))

	status := h.report(v1.EtcdMemberSpec{})
	expect(t, "the outcome", status.Outcome, v1.OutcomeRefused)
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
}

func TestTheStandbyReplacesTheAPIServersPair(t *testing.T) {
	h := newHost(t)
	both, outside := h.prepareCA(), t.TempDir()
	h.must(must.Have(must.Have(pki.LoadAuthority(h.PKIDir))(t).Issue("kube-apiserver-etcd-client", nil))(t).Write(outside, "client"))
	h.write(h.manifestPath("kube-scheduler.yaml"), "{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler}, spec: {containers: [{name: kube-scheduler}]}}")
	h.write(h.manifestPath(apiServerFile), `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers: [{name: kube-apiserver, command: [kube-apiserver, --etcd-certfile=/pki/client.crt, --etcd-keyfile=/pki/client.key], volumeMounts: [{name: pki, mountPath: /pki}]}]
  volumes: [{name: pki, hostPath: {path: `+outside+`}}]`)
	dir := h.certificatesInUse(&observation{directory: h.readManifests()})
	h.must(dir.Trust(both.TrustedCAs))
	issue := &v1.CARotation{Stage: v1.CAIssue, CA: dir.Follow(nil).NewCA()}
	expect(t, "the stage without the standby", dir.Follow(issue).Stage, v1.CAStage(""))

	newAgent(h.Options, nil).replaceAPIServerPair()
	expect(t, "the stage", dir.Follow(issue).Stage, v1.CAIssue)
	pair := must.Have(tls.LoadX509KeyPair(filepath.Join(outside, "client.crt"), filepath.Join(outside, "client.key")))(t)
	h.must(pair.Leaf.CheckSignatureFrom(must.Have(pki.LoadAuthority(h.PKIDir))(t).Certificate()))
}

// The member has restarted to trust both CAs, and was removed before the API server's turn.
func TestAnAbandonedCAIsDeletedUnderAnAPIServerThatNeverReadIt(t *testing.T) {
	for started, kept := range map[string]bool{"before the change": false, "after the change": true} {
		h := newHost(t)
		both := h.prepareCA()
		h.must(h.certificates().Trust(both.TrustedCAs))
		h.journal.APIServerTrust = startedWith{Log: "before the change"}
		dir := h.certificatesInUse(&observation{directory: directory{apiServer: &staticPod{}}, apiServerRun: run{log: started}})

		status := dir.Follow(&v1.CARotation{Stage: v1.CAForget, CA: dir.Follow(nil).NewCA()})
		expect(t, "the CA is kept for an API server that has started "+started, []bool{status.Next != nil, dir.TrustedCAs() != ""}, []bool{kept, kept})
	}
}

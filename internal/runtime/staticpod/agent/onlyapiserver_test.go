package agent

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// beginLoneRestart gives the host an API server, and a restart that is to stop it first. It returns that server's manifest.
func (h *host) beginLoneRestart() string {
	unused, err := url.Parse(h.unusedURL())
	h.must(err)
	server := `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
  - name: kube-apiserver
    image: kube-apiserver
    command: [kube-apiserver, --etcd-servers=` + h.unusedURL() + `, --secure-port=` + unused.Port() + "]\n"
	h.write(h.manifestPath(apiServerFile), server)

	before, next := h.report(v1.EtcdMemberSpec{}), config("3.7.4")
	h.preflight(next)
	h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{
		Sequence: 1, Task: v1.TaskRestart, Incarnation: before.Incarnation, ClusterID: "c1", MemberID: "a1", FromRevision: before.Config.Revision,
		Config: &next, Timeout: &metav1.Duration{Duration: time.Minute}, FallBack: true, StopAPIServer: true,
	}})
	return server
}

func TestTheOnlyAPIServerStopsFirstAndAlwaysReturns(t *testing.T) {
	for name, end := range map[string]func(*host){
		"a local rollback":                func(*host) {},
		"a local rollback after a reboot": func(h *host) { h.boot(h.Options) },
		"a lost journal": func(h *host) {
			h.must(os.Remove(h.journal.path))
			h.boot(h.Options)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			server := h.beginLoneRestart()
			h.startStandby()
			status := h.report(v1.EtcdMemberSpec{})
			expect(t, "the API server's manifest", h.manifest(apiServerFile), "")
			expect(t, "etcd's manifest", h.manifest(etcdFile), h.original)
			expect(t, "the API server is ready", status.APIServer.Ready, false)

			h.waitOut()
			h.waitOut()
			expectText(t, h.manifest(etcdFile), "3.7.4")
			expect(t, "the API server's manifest, while etcd is away", h.manifest(apiServerFile), "")

			end(h)
			for range 4 {
				h.waitOut()
			}
			expect(t, "the API server's manifest", h.manifest(apiServerFile), server)
			expect(t, "the copy", h.manifest(stoppedAPIServerFile), "")
		})
	}
}

func TestAnAgentThatRestartsBeforeEtcdStopsPutsTheAPIServerBack(t *testing.T) {
	h := newHost(t)
	server := h.beginLoneRestart()
	h.startStandby()
	h.report(v1.EtcdMemberSpec{})
	h.boot(h.Options)

	expect(t, "the outcome", h.report(v1.EtcdMemberSpec{}).Outcome, v1.OutcomeRefused)
	expect(t, "the API server's manifest", h.manifest(apiServerFile), server)
	expect(t, "etcd's manifest", h.manifest(etcdFile), h.original)
}

func TestWithNoStandbyTheAPIServerStays(t *testing.T) {
	h := newHost(t)
	server := h.beginLoneRestart()
	h.report(v1.EtcdMemberSpec{})
	h.progress.stoppingAPIServerSince = time.Now().Add(-time.Hour)
	h.report(v1.EtcdMemberSpec{})
	h.waitOut()

	expectText(t, h.manifest(etcdFile), "3.7.4")
	expect(t, "the API server's manifest", h.manifest(apiServerFile), server)
}

func TestAnOutageThatTheAgentMissedCountsForLoadBalancers(t *testing.T) {
	h := newHost(t)
	h.beginLoneRestart()
	logs := filepath.Join(h.PodLogsDir, "kube-system_kube-apiserver-n1_uid", "kube-apiserver")
	h.write(filepath.Join(logs, "1.log"), "")
	for age, missed := range map[time.Duration]bool{10 * time.Second: true, time.Hour: false} {
		h.must(os.Chtimes(logs, time.Time{}, time.Now().Add(-age)))
		h.boot(h.Options)
		h.noteMissedOutage()
		expect(t, "an outage, with an API server that started "+age.String()+" ago", !h.last.apiServerDownSince.IsZero(), missed)
	}
}

package agent

import (
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func TestWhatTheManifestMeetsIsRecognised(t *testing.T) {
	h := newHost(t)
	met := config("3.6.5", "snapshot-count=10000", "feature-gates=InitialCorruptCheck=true")
	expect(t, "the configuration", *h.report(v1.EtcdMemberSpec{Checks: []v1.MemberConfig{met}}).Config, met)
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
	expect(t, "the files", h.files(), []string{etcdFile})
}

func TestRemovingAFlagRestoresTheAdoptedValue(t *testing.T) {
	h := newHost(t)
	h.restart(config("3.6.5", "snapshot-count=5", "feature-gates=LeaseCheckpoint=true", "log-level=$(X)"))
	expectText(t, h.manifest(etcdFile), "--snapshot-count=5", "--feature-gates=InitialCorruptCheck=true,LeaseCheckpoint=true", "--log-level=$$(X)")
	h.end(h.journal.Step)

	expect(t, "the preflight", h.preflight(config("3.7.4")), []string{"etcd", "--version", "--feature-gates=InitialCorruptCheck=true", "--snapshot-count=10000"})
}

func TestAJoinerLearnsWhatWasAdopted(t *testing.T) {
	h := newHost(t)
	h.report(v1.EtcdMemberSpec{Checks: []v1.MemberConfig{config("3.6.5", "snapshot-count=10000")}, AdoptedFlags: map[string]string{"snapshot-count": "7"}})
	expectText(t, strings.Join(h.preflight(config("3.6.5")), " "), "--snapshot-count=7")
}

func TestDriftChangesTheConfigurationHash(t *testing.T) {
	declared := config("3.6.5", "snapshot-count=10000")
	for name, test := range map[string]struct {
		old, replacement string
		want             v1.MemberConfig
	}{
		"a declared flag":    {"count=10000", "count=1", config("3.6.5")},
		"the version":        {"3.6.5-1", "3.6.9-0", config("3.6.9", "snapshot-count=10000")},
		"an undeclared flag": {"Check=true", "Check=false", declared},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.report(v1.EtcdMemberSpec{Checks: []v1.MemberConfig{declared}})
			h.write(h.manifestPath(etcdFile), strings.Replace(h.original, test.old, test.replacement, 1))
			status := h.report(v1.EtcdMemberSpec{})
			expect(t, "the configuration", *status.Config, test.want)
			expect(t, "restarting", status.Restarting, true)
		})
	}
}

func TestAQuotaThatWasRaisedByHandOutlastsARestart(t *testing.T) {
	h := newHost(t)
	h.restart(config("3.6.5", "quota-backend-bytes=4000000000"))
	h.end(h.journal.Step)
	h.write(h.manifestPath(etcdFile), strings.Replace(h.manifest(etcdFile), "=4000000000", "=8000000000", 1))

	status := h.report(v1.EtcdMemberSpec{})
	expect(t, "the configuration", *status.Config, config("3.6.5"))
	expect(t, "what a new member gets", status.Manifest.AdoptedFlags["quota-backend-bytes"], "8000000000")
	expectText(t, strings.Join(h.preflight(config("3.6.9")), " "), "--quota-backend-bytes=8000000000")
}

func TestARestartOnTheSameConfigurationSecuresTheManifest(t *testing.T) {
	const joined = "--initial-cluster-state=existing\n    - --initial-cluster=n2=https://192.0.2.2:2380,n3=https://192.0.2.3:2380,"
	for flags, members := range map[string]int32{"--initial-cluster=": 1, joined: 3} {
		h := newHost(t)
		h.write(h.manifestPath(etcdFile), strings.Replace(h.original, "--initial-cluster=", flags, 1))
		before := h.report(v1.EtcdMemberSpec{})
		expect(t, "it can bootstrap", before.Manifest.CanFound, members == 1)
		expect(t, "the members that it lists", before.Manifest.InitialMembers, members)
		restart := v1.Instruction{
			Sequence: 1, Task: v1.TaskRestart, Incarnation: before.Incarnation, ClusterID: "c1", MemberID: "a1",
			FromRevision: before.Config.Revision, Config: before.Config, Timeout: &metav1.Duration{Duration: time.Minute},
		}
		h.report(v1.EtcdMemberSpec{Instruction: &restart})

		after := h.waitOut()
		expect(t, "the configuration", after.Config, before.Config)
		expect(t, "it can bootstrap", after.Manifest.CanFound, false)
		expect(t, "the members that it lists", after.Manifest.InitialMembers, 1)
		expectText(t, h.manifest(etcdFile), "--initial-cluster-state=existing", "--snapshot-count=10000 # tuned")
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for want, breakIt := range map[string]func(*host){
		"may run etcd.yaml.backup":   func(h *host) { h.write(h.manifestPath("etcd.yaml.backup"), h.original) },
		"etcd.yaml cannot be parsed": func(h *host) { h.write(h.manifestPath(etcdFile), "\t{") },
		"no manifest":                func(h *host) { h.must(os.Remove(h.manifestPath(etcdFile))) },
		"no client certificate":      func(h *host) { h.must(os.Remove(h.pkiPath("healthcheck-client.key"))) },
		"--data-dir":                 func(h *host) { h.write(h.manifestPath(etcdFile), strings.ReplaceAll(h.original, h.DataDir, "/other")) },
	} {
		h := newHost(t)
		breakIt(h)
		status := h.report(v1.EtcdMemberSpec{})
		expectText(t, status.Error, want)
		expect(t, "the member", status.MemberID, "a1")
	}
}

// A host that is reported blank has its member removed.
func TestDataOutOfSightIsNotReportedGone(t *testing.T) {
	h := newHost(t)
	h.must(os.Rename(h.DataDir+"/member", h.StateDir+"/member"))
	h.write(h.manifestPath(etcdFile), strings.ReplaceAll(h.original, h.DataDir, h.StateDir))
	expect(t, "the data", h.report(v1.EtcdMemberSpec{}).Data, "")

	h.must(os.Remove(h.manifestPath(etcdFile)))
	expect(t, "the data with the manifest away", h.report(v1.EtcdMemberSpec{}).Data, "")
}

func TestTheAPIServerIsAskedWhereItIsBound(t *testing.T) {
	h := newHost(t)
	for flags, want := range map[string]string{
		"--etcd-servers=x": "https://127.0.0.1:6443",
		"--advertise-address=192.0.2.1, --bind-address=0.0.0.0":                        "https://192.0.2.1:6443",
		"--advertise-address=192.0.2.1, '--bind-address=2001:db8::2', --secure-port=1": "https://[2001:db8::2]:1",
	} {
		pod := "kind: Pod\nmetadata: {name: api}\nspec: {containers: [{name: api, command: [kube-apiserver, " + flags + "]}]}"
		server, err := manifestFile{Content: []byte(pod)}.parse(manifest.APIServer)
		h.must(err)
		expect(t, flags, h.apiServerURL(server), want)
	}
}

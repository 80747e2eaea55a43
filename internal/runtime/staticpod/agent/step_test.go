package agent

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/plan"
)

func TestLocalRollbackRestoresTheExactBytes(t *testing.T) {
	for _, rebootAt := range []string{"never", "stopped", "started", "stopped again"} {
		t.Run(rebootAt, func(t *testing.T) {
			h := newHost(t)
			reach := func(point string) {
				if point == rebootAt {
					h.boot(h.Options)
				}
			}
			h.beginRestart(config("3.7.4"))
			expect(t, "the manifest", h.manifest(etcdFile), "")
			expectText(t, h.manifest(standbyName+".yaml"), "--standby", "--data-dir="+h.DataDir)
			reach("stopped")
			expect(t, "restarting", h.waitOut().Restarting, true)
			expectText(t, h.manifest(etcdFile), "mirror.example.com/etcd:3.7.4-0", "--initial-cluster-state=existing", "# tuned")
			reach("started")
			h.waitOut()
			reach("stopped again")

			status := h.waitOut()
			expect(t, "the manifest", h.manifest(etcdFile), h.original)
			expect(t, "the outcome", status.Outcome, v1.OutcomeFellBack)
			expect(t, "the configuration", *status.Config, config("3.6.5"))
			expect(t, "restarting", h.waitOut().Restarting, false)
			expect(t, "the files", h.files(), []string{etcdFile})
		})
	}
}

func TestPastThePointOfNoReturnItHalts(t *testing.T) {
	h := newHost(t)
	h.restart(config("3.7.4"))
	upgraded := h.manifest(etcdFile)
	h.writeData("3.7.0")
	h.waitOut()

	status := h.waitOut()
	expect(t, "the manifest", h.manifest(etcdFile), upgraded)
	expect(t, "the outcome", status.Outcome, v1.OutcomeTimedOut)
	expectText(t, status.Detail, "already at 3.7")
	expectText(t, h.log.String(), "n2:/snapshot.db")
}

func TestNoLocalRollbackBootstrapsACluster(t *testing.T) {
	h := newHost(t)
	h.restart(config("3.6.5", "log-level=warn"))
	guarded := h.manifest(etcdFile)
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	h.waitOut()

	status := h.waitOut()
	expect(t, "the manifest", h.manifest(etcdFile), guarded)
	expect(t, "the outcome", status.Outcome, v1.OutcomeTimedOut)
	expect(t, "the data", status.Data, v1.DataLost)
}

func TestAStepThatStoppedNothingIsNotResumed(t *testing.T) {
	h := newHost(t)
	h.beginRestart(config("3.7.4"))
	h.write(h.manifestPath(etcdFile), h.original) // as if the power had failed a moment earlier
	h.boot(h.Options)

	expect(t, "the outcome", h.waitOut().Outcome, v1.OutcomeRefused)
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
	expect(t, "the files", h.files(), []string{etcdFile})
}

func TestAnotherToolsEditEndsTheStep(t *testing.T) {
	h := newHost(t)
	h.restart(config("3.7.4"))
	theirs := h.manifest(etcdFile) + "# edited\n"
	h.write(h.manifestPath(etcdFile), theirs)

	expect(t, "the outcome", h.waitOut().Outcome, v1.OutcomeTimedOut)
	h.waitOut()
	expect(t, "the manifest", h.manifest(etcdFile), theirs)
}

func TestTheOldProcessMustLetGo(t *testing.T) {
	h := newHost(t)
	h.beginRestart(config("3.7.4"))

	unlock, err := fsutil.TryLock(datadir.Database(h.DataDir), syscall.LOCK_EX)
	h.must(err)
	h.waitOut()
	expect(t, "the manifest while the data is held", h.manifest(etcdFile), "")
	unlock()

	port, err := net.Listen("tcp", strings.TrimPrefix(h.journal.Member.Peer.PeerURL, "https://"))
	h.must(err)
	defer func() { _ = port.Close() }()
	h.report(v1.EtcdMemberSpec{})
	h.progress.data.since = h.progress.data.since.Add(-2 * quietFor)
	h.report(v1.EtcdMemberSpec{})
	expect(t, "the manifest while a port is held", h.manifest(etcdFile), "")

	// An unrelated process on the port must not keep the node without a manifest.
	h.waitOut()
	expectText(t, h.manifest(etcdFile), "3.7.4")
}

func TestTheStandbyActsOnlyWithoutAnAgent(t *testing.T) {
	h := newHost(t)
	h.beginRestart(config("3.7.4"))
	unlock, err := h.lockState()
	h.must(err)
	standby := newAgent(h.Options, nil)
	t.Cleanup(standby.close)
	standIn := func() {
		h.must(standby.standIn(t.Context()))
		standby.progress.ports.since = standby.progress.ports.since.Add(-quietFor)
		h.must(standby.standIn(t.Context()))
	}

	standIn()
	expect(t, "the manifest", h.manifest(etcdFile), "")
	unlock()
	standIn()
	expectText(t, h.manifest(etcdFile), "3.7.4")
	h.boot(h.Options)
	expect(t, "the outcome", h.report(v1.EtcdMemberSpec{}).Outcome, v1.OutcomeDone)
}

func TestTakeoverAndBack(t *testing.T) {
	const file = "etcd-member.yaml"
	h := newHost(t)
	legacy := strings.Replace(h.original, "{name: etcd,", "{name: etcd-member,", 1)
	h.must(os.Remove(h.manifestPath(etcdFile)))
	h.write(h.manifestPath(file), legacy)
	expect(t, "the configuration", *h.report(v1.EtcdMemberSpec{}).Config, plan.LegacyConfig("3.6.5"))

	h.beginRestart(config("3.6.5"))
	h.write(h.manifestPath(file), legacy) // its tool is quick
	h.report(v1.EtcdMemberSpec{})
	status := h.waitOut()
	expect(t, "the legacy manifest", h.manifest(file), "")
	expectText(t, h.manifest(etcdFile), "component: etcd", "--name=one", "--snapshot-count=10000", "etcd:3.6.5-1")
	expect(t, "it has reappeared", status.Manifest.SetAside.ReappearedAt != nil, true)

	h.end(h.journal.Step)
	h.write(h.manifestPath(file), legacy)
	h.report(v1.EtcdMemberSpec{})
	expect(t, "the files", h.files(), []string{etcdFile})

	h.restart(status.Manifest.SetAside.Config)
	expect(t, "the legacy manifest", h.manifest(file), legacy)
	expect(t, "the agent's manifest", h.manifest(etcdFile), "")
}

func TestDecommissionMovesTheDataToABackup(t *testing.T) {
	h := newHost(t)
	h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{Sequence: 1, Task: v1.TaskRetire, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: "a1"}})
	expect(t, "the files", h.files(), nil)
	h.waitOut()

	kept, err := filepath.Glob(filepath.Join(h.DataDir, "removed-a1-*", "snap", "db"))
	h.must(err)
	expect(t, "databases kept", len(kept), 1)
	expect(t, "the data", h.hasDataNow(), false)
}

func (h *host) hasDataNow() bool {
	has, err := datadir.HasData(h.DataDir)
	h.must(err)
	return has
}

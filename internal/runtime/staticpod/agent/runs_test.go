package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/endings"
	"github.com/etcdplan/etcdplan/test/must"
)

// logUnderDocker does what cri-dockerd does, and returns Docker's own file.
func (h *host) logUnderDocker(link, output string) string {
	var log strings.Builder
	for line := range strings.Lines(output) {
		fmt.Fprintf(&log, `{"log":%s,"stream":"stderr","time":"2030-01-01T00:00:00Z"}`+"\n", must.Have(json.Marshal(line))(h.t))
	}
	own := filepath.Join(filepath.Dir(h.PodLogsDir), "containers", "id", "id-json.log")
	h.write(own, log.String())
	h.must(errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.RemoveAll(link), os.Symlink(own, link)))
	return own
}

func (h *host) etcdLog() string {
	return filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", "2.log")
}

func TestLastExitIsEtcdsReason(t *testing.T) {
	h := newHost(t)
	for _, ending := range endings.All(t) {
		h.last.exit = ""
		h.logUnderDocker(h.etcdLog(), ending.Log)
		ending.Check(t, h.report(v1.EtcdMemberSpec{}).LastExit)

		h.last.exit = ""
		h.write(h.etcdLog(), "time stderr F "+strings.ReplaceAll(strings.TrimSuffix(ending.Log, "\n"), "\n", "\ntime stderr F ")+"\n")
		ending.Check(t, h.report(v1.EtcdMemberSpec{}).LastExit)
	}
}

func TestANodeUnderDocker(t *testing.T) {
	h := newHost(t)
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	h.startRealEtcd(h.DataDir, h.journal.Member.Peer.ClientURL)
	own := h.logUnderDocker(h.etcdLog(), "started\n")
	expect(t, "the error", h.report(v1.EtcdMemberSpec{}).Error, "")

	h.must(os.Remove(own))
	expectText(t, h.report(v1.EtcdMemberSpec{}).Error, filepath.Dir(filepath.Dir(own))+", which must be mounted")

	next := config("3.7.4")
	h.preflight(next)
	h.logUnderDocker(h.latestRun(h.preflights[next.Revision].pod, "etcd").log, "etcd Version: 3.7.4\nGit SHA: none\n")
	expect(t, "the checks", h.report(v1.EtcdMemberSpec{Checks: []v1.MemberConfig{next}}).Checks, []v1.CheckResult{{Revision: next.Revision}})
}

func TestARevisionIsReportedOnlyWhileEtcdIsSilent(t *testing.T) {
	h := newHost(t)
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	process := h.startRealEtcd(h.DataDir, h.journal.Member.Peer.ClientURL)
	expect(t, "while it serves", h.learnMember().DataRevision, 0)
	expect(t, "the members", h.journal.ClientURLs, []string{h.journal.Member.Peer.ClientURL})
	must.Freeze(t, process.PID())
	expect(t, "while it is frozen", h.report(v1.EtcdMemberSpec{}).DataRevision, 1)
}

package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

func (h *host) writeRevision(database string, revision uint64) {
	h.must(os.MkdirAll(filepath.Dir(database), 0o700))
	db := must.Have(bolt.Open(database, 0o600, &bolt.Options{NoSync: true}))(h.t)
	h.must(errors.Join(db.Update(func(tx *bolt.Tx) error {
		return must.Have(tx.CreateBucketIfNotExists([]byte("key")))(h.t).Put(append(binary.BigEndian.AppendUint64(nil, revision), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), nil)
	}), db.Close()))
}

// startRealEtcd bootstraps a cluster of one member, which trusts the host's certificates.
func (h *host) startRealEtcd(dataDir, clientURL string) *child.Process {
	t := h.t
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	pair := must.Have(authority.Issue("n1", []string{"127.0.0.1"}))(t)
	h.write(h.pkiPath("ca.crt"), string(authority.CertPEM()))
	h.must(errors.Join(pair.Write(h.PKIDir, "healthcheck-client"), pair.Write(h.PKIDir, "server"), h.connect()))

	peerURL := "http" + h.unusedURL()[len("https"):]
	process := must.Have(child.Start(exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), "3.6.17"))(t),
		"--data-dir="+dataDir, "--unsafe-no-fsync", "--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
		"--cert-file="+h.pkiPath("server.crt"), "--key-file="+h.pkiPath("server.key"), "--trusted-ca-file="+h.pkiPath("ca.crt"))))(t)
	t.Cleanup(func() { process.Stop(0) })
	for deadline := time.Now().Add(time.Minute); !h.etcd.Probe(t.Context(), clientURL).HasQuorum; time.Sleep(busyInterval) {
		if time.Now().After(deadline) {
			t.Fatal("etcd does not serve")
		}
	}
	return process
}

func TestANodeThatHasLeftExpiresItsCopiesWithNoAgent(t *testing.T) {
	h := newBlankHost(t)
	h.journal.ClientURLs = []string{h.unusedURL()}
	longAgo, live := time.Now().Add(-2*retention.Age), t.TempDir()
	h.journal.Retention = retention.Clocks{Since: longAgo, LeftAt: longAgo}
	cluster := h.startRealEtcd(live, h.journal.ClientURLs[0])
	h.writeRevision(filepath.Join(h.StateDir, "snapshots", snapshot.Name(h.etcd.Probe(t.Context(), h.journal.ClientURLs[0]).ClusterID, longAgo)), 1)
	for i, wal := range []string{filepath.Join(live, "member", "wal"), "lost"} {
		removed := filepath.Join(h.DataDir, fmt.Sprintf("removed-a%d-%d", i, longAgo.Unix()))
		h.writeRevision(filepath.Join(removed, "snap", "db"), 1)
		h.must(os.Symlink(wal, filepath.Join(removed, "wal")))
	}
	must.Freeze(t, cluster.PID())
	h.write(filepath.Join(h.DataDir, "before-restore-20200101T000000.000Z", "snap", "db"), "12345")
	left := func() int { return len(must.Have(h.copies().Copies())(t)) }

	expect(t, "the backup directory of a restore", h.report(v1.EtcdMemberSpec{}).KeptData, &v1.KeptData{Where: filepath.Join(h.DataDir, "before-restore-*"), Bytes: 5})
	expect(t, "a spare has a standby", h.hasStandby(), true)
	h.tick(t.Context(), nil)
	expect(t, "it has one once its EtcdMember is gone", h.hasStandby(), true)

	standby := newAgent(h.Options, nil)
	t.Cleanup(standby.close)
	sweep := func() {
		standby.sweptAt = time.Time{}
		h.must(standby.standIn(t.Context()))
	}
	sweep()
	expect(t, "copies while the cluster is down", left(), 3)

	// At the last of these sweeps, the cluster has been healthy for long enough.
	cluster.Signal(syscall.SIGCONT)
	for _, ago := range []time.Duration{retention.Settle, retention.Settle / 2} {
		must.Have(standby.sweeper.Sweep(h.etcd.Observe(t.Context(), h.journal.ClientURLs), retention.Host{}, &retention.Clocks{}, time.Now().Add(-ago)))(t)
	}
	sweep()
	expect(t, "copies while the cluster is healthy", left(), 1)
	expect(t, "it has one afterwards", h.hasStandby(), false)
	expectText(t, standby.keptData().Where, "before-restore-*", "removed-a1-")
}

func TestAStandbyLeavesAMemberAfterAnAgeDespiteReboots(t *testing.T) {
	h := newHost(t)
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	h.startRealEtcd(h.DataDir, h.journal.Member.Peer.ClientURL)
	h.report(v1.EtcdMemberSpec{})
	for _, want := range []bool{true, false} {
		standby := newAgent(h.Options, nil)
		t.Cleanup(standby.close)
		h.must(standby.standIn(t.Context()))
		expect(t, "the standby stays", h.hasStandby(), want)
		standby.journal.AloneSince = standby.journal.AloneSince.Add(-retention.Age)
		h.must(standby.journal.save())
	}
}

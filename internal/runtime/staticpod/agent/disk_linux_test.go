package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
)

// ownDisk moves the data to another file system. A link stands for the mount, which would need root.
func (h *host) ownDisk() (mount, unmount func()) {
	disk, err := os.MkdirTemp("/dev/shm", "etcdplan-")
	h.must(err)
	h.t.Cleanup(func() { h.must(os.RemoveAll(disk)) })
	mount = func() { h.must(errors.Join(os.RemoveAll(h.DataDir), os.Symlink(disk, h.DataDir))) }
	mount()
	if !h.onOwnDisk() {
		h.t.Fatal("TMPDIR must be on another file system than /dev/shm")
	}
	h.writeData("3.6.0")
	h.report(v1.EtcdMemberSpec{})
	return mount, func() {
		h.must(errors.Join(os.Remove(h.DataDir), os.Mkdir(h.DataDir, 0o700)))
		h.boot(h.Options)
	}
}

func TestADiskThatMountsLateIsNotLost(t *testing.T) {
	h := newHost(t)
	mount, unmount := h.ownDisk()
	h.writeRevision(datadir.Database(h.DataDir), 500)
	unmount()
	status := h.report(v1.EtcdMemberSpec{})
	expect(t, "the data", status.Data, "")
	expectText(t, status.Error, "is not mounted")

	// The kubelet starts etcd on the mount point, and it dies there.
	h.writeData("3.6.0")
	h.write(filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", "3.log"), `{"level":"panic","msg":"tocommit(708) is out of range [lastIndex(0)]."}`+"\n")
	expect(t, "the data after a start on the mount point", h.report(v1.EtcdMemberSpec{}).Data, "")

	mount()
	status = h.report(v1.EtcdMemberSpec{})
	expect(t, "the data before the kubelet tries again", status.Data, v1.DataPresent)
	expect(t, "its revision", status.DataRevision, 500)

	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	expect(t, "the data on an empty disk", h.report(v1.EtcdMemberSpec{}).Data, v1.DataLost)
}

func TestNothingIsPutUnderAMountPoint(t *testing.T) {
	h := newHost(t)
	mount, unmount := h.ownDisk()
	unmount()
	h.writeData("3.6.0")
	h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{Sequence: 1, Task: v1.TaskRetire, Incarnation: h.journal.Incarnation, ClusterID: "c1", MemberID: "a1"}})
	expect(t, "restarting", h.waitOut().Restarting, false)
	expect(t, "a join", h.joinAs(h.joinSpec("a3", config("3.6.5"), twoPeers)).Outcome, v1.OutcomeRefused)
	aside := func() int {
		dirs, err := filepath.Glob(filepath.Join(h.DataDir, "removed-*"))
		h.must(err)
		return len(dirs)
	}
	expect(t, "copies under the mount point", aside(), 0)
	expect(t, "the manifest", h.manifest(etcdFile), "")

	mount()
	expect(t, "the data", h.waitOut().Data, v1.DataNone)
	expect(t, "copies on the disk", aside(), 1)
}

func TestAPersonGivesADiskUp(t *testing.T) {
	h := newHost(t)
	_, unmount := h.ownDisk()
	unmount()
	h.write(filepath.Join(h.DataDir, useThisDisk), "")
	for range 2 {
		status := h.report(v1.EtcdMemberSpec{})
		expect(t, "the data", status.Data, v1.DataLost)
		expect(t, "the error", status.Error, "")
	}
}

func TestOnlyAnUnmountRestartsTheAgent(t *testing.T) {
	const (
		onRoot    = "90 80 8:1 /var/lib/etcd /var/lib/etcd rw,relatime master:1 - ext4 /dev/sda1 rw\n"
		onDisk    = "91 90 8:16 / /var/lib/etcd rw,relatime master:7 - ext4 /dev/sdb rw\n"
		abandoned = "91 90 8:16 / /var/lib/etcd rw,relatime - ext4 /dev/sdb rw\n"
		another   = "92 80 0:50 / /var/lib/docker/containers/a/shm rw master:9 - tmpfs shm rw\n"
	)
	changes := func(before, after string) bool {
		return sourcesIn(before, "/var/lib/etcd") != sourcesIn(after, "/var/lib/etcd")
	}
	expect(t, "a late mount", changes(onRoot, onRoot+onDisk), false)
	expect(t, "an unmount", changes(onDisk, abandoned), true)
	expect(t, "another mount", changes(onDisk, onDisk+another), false)
}

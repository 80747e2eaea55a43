package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// useThisDisk is the file that a person creates to say that the data directory no longer has a disk of its
// own.
const useThisDisk = "use-this-disk"

var errRemounted = errors.New("a directory was replaced or unmounted on the node; the agent restarts to mount the directory again")

// mountSources returns a fingerprint of the agent's mounts. It changes when one of the host's directories is
// moved or deleted, or when the host unmounts its disk. The container's own mount would then show stale data,
// and keep that disk busy.
func (a *agent) mountSources() string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // with no table, nothing ever changes
	return sourcesIn(string(table), a.ManifestsDir, a.PKIDir, a.DataDir)
}

// sourcesIn returns the sources of the directories' mounts in a mountinfo table. It includes the host mount
// that each mount follows, since only that reveals an unmount. It leaves out what the host has mounted on top
// since, which comes and goes in the container too.
func sourcesIn(table string, dirs ...string) string {
	var sources []string
	for line := range strings.Lines(table) {
		mount, _, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(mount); len(fields) > 5 && slices.Contains(dirs, fields[4]) {
			follows := slices.DeleteFunc(fields[6:], func(tag string) bool { return !strings.HasPrefix(tag, "master:") })
			sources = append(append(sources, fields[3]), follows...)
			dirs = slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return dir == fields[4] })
		}
	}
	return strings.Join(sources, " ")
}

// onOwnDisk reports whether the data directory is on another file system than the host's other directories.
func (o Options) onOwnDisk() bool {
	data, err := os.Stat(o.DataDir)
	return err == nil && !slices.ContainsFunc([]string{o.StateDir, o.ManifestsDir}, func(dir string) bool {
		other, err := os.Stat(dir)
		return err != nil || other.Sys().(*syscall.Stat_t).Dev == data.Sys().(*syscall.Stat_t).Dev
	})
}

// learnDisk records whether the data directory is a disk of its own. It forgets a disk only if a person
// creates the useThisDisk file, or once the member serves from the root disk in a quorum with its peers.
func (a *agent) learnDisk(observed *observation) {
	saidSo := os.Remove(filepath.Join(a.DataDir, useThisDisk)) == nil
	hasMoved := false
	if a.missingDisk() != nil && observed.etcdStatus.HasQuorum && len(observed.etcdStatus.Members) > 1 {
		hasMoved, _ = a.dataInUse() // inspectData reports the error
	}
	a.journal.OwnDisk = a.onOwnDisk() || (a.journal.OwnDisk && !saidSo && !hasMoved)
}

// missingDisk returns an error while the data directory is only the mount point of its disk. The files there
// say nothing about the member's data, and anything written there is hidden once the disk is mounted.
func (a *agent) missingDisk() error {
	if !a.journal.OwnDisk || a.onOwnDisk() {
		return nil
	}
	return fmt.Errorf("the disk of %s is not mounted; mount that disk or a new disk, or create the file %s to continue without a separate disk",
		a.DataDir, filepath.Join(a.DataDir, useThisDisk))
}

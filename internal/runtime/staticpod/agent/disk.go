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

// useThisDisk is how a person says that the data directory no longer has a disk of its own.
const useThisDisk = "use-this-disk"

var errRemounted = errors.New("a directory was replaced or unmounted on the host; a restart mounts it as it is now")

// mountSources changes when one of the host's directories is moved or deleted, or when the host
// unmounts its disk. The container's own mount would show stale data, and keep that disk busy.
func (a *agent) mountSources() string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // with no table, nothing ever changes
	return sourcesIn(string(table), a.ManifestsDir, a.PKIDir, a.DataDir)
}

// sourcesIn includes the host's mount that each one follows, since only that tells of an unmount.
// It leaves out what the host has mounted on top since, which comes and goes in the container too.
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

// learnDisk forgets a disk only on a person's word, or once a member serves from the root disk among its peers.
func (a *agent) learnDisk(seen *view) {
	saidSo := os.Remove(filepath.Join(a.DataDir, useThisDisk)) == nil
	hasMoved := false
	if a.missingDisk() != nil && seen.answer.HasQuorum && len(seen.answer.Members) > 1 {
		hasMoved, _ = a.dataInUse() // the look reports the error
	}
	a.journal.OwnDisk = a.onOwnDisk() || a.journal.OwnDisk && !saidSo && !hasMoved
}

// missingDisk is an error while the data directory is only the mount point. What lies there says nothing
// about the member's data, and whatever is put there is hidden once the disk is mounted.
func (a *agent) missingDisk() error {
	if !a.journal.OwnDisk || a.onOwnDisk() {
		return nil
	}
	return fmt.Errorf("the disk of %s is not mounted; mount it or a new one, or create the file %s to go on without one",
		a.DataDir, filepath.Join(a.DataDir, useThisDisk))
}

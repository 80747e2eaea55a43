package plan

import (
	"maps"
	"strconv"
	"strings"
	"time"
)

const (
	compactionPrefix = "auto-compaction-"
	// RetentionFlag says how much history etcd keeps.
	RetentionFlag = compactionPrefix + "retention"
	// DefaultRetention is the value of RetentionFlag for a new cluster in pods.
	DefaultRetention = "1h"
)

// SetsCompaction reports whether some flag is about etcd's own compaction.
func SetsCompaction(flags map[string]string) bool {
	for name := range flags {
		if strings.HasPrefix(name, compactionPrefix) {
			return true
		}
	}
	return false
}

// WithDefaultCompaction returns the plan as it applies to a cluster that compacts by default.
func (p Plan) WithDefaultCompaction() Plan {
	if p.Runtime == RuntimePods && !SetsCompaction(p.Flags) {
		flags := map[string]string{RetentionFlag: DefaultRetention}
		maps.Copy(flags, p.Flags)
		p.Flags = flags
	}
	return p
}

// KeepsAllHistory reports whether the plan sets the retention to zero, so that nothing may compact the cluster.
func (p Plan) KeepsAllHistory() bool {
	// Like etcd, this takes a number of hours or revisions, or else a duration.
	if number, err := strconv.Atoi(p.Flags[RetentionFlag]); err == nil {
		return number == 0
	}
	duration, err := time.ParseDuration(p.Flags[RetentionFlag])
	return err == nil && duration == 0
}

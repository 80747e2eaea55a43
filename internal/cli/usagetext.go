package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/usage"
)

const (
	// shownPrefixes is how many prefixes the text lists.
	shownPrefixes = 20
	// rowOverhead is about what etcd stores for each revision, besides its key and its value.
	rowOverhead = 56
)

// advice is something that would make room. Its action is Compact, Defragment, DeleteKeys, RaiseQuota or DisarmAlarm.
type advice struct {
	Action  string `json:"action"`
	Message string `json:"message"`
}

// adviseOn returns what would make room, in the order in which to do it. It leaves out whatever would gain little.
func adviseOn(r usage.Report, inPods bool) []advice {
	all := []advice{}
	advise := func(action, format string, args ...any) {
		all = append(all, advice{action, fmt.Sprintf(format, args...)})
	}
	isMuch := func(bytes int64) bool { return bytes >= r.Bytes/5 && (bytes >= 1<<20 || r.NoSpace) }

	current, old := r.Total.Bytes+rowOverhead*r.Total.Keys, r.Total.OldBytes+rowOverhead*r.Total.OldRevisions
	free, compactable := r.Bytes-r.BytesInUse, max(0, r.BytesInUse-current)
	if r.CountsOld {
		// Pages are not full, and old revisions take their share of that waste.
		compactable = int64(float64(r.BytesInUse) * float64(old) / float64(max(current+old, 1)))
	}
	switch {
	case isMuch(compactable) && r.CountsOld:
		advise("Compact", "Compact: that frees about %s of old revisions.", dataSize(compactable))
	case isMuch(compactable):
		advise("Compact", "Compact: that frees at most %s. To see the old revisions by prefix, give a snapshot as the SOURCE.", dataSize(compactable))
	}
	switch {
	case isMuch(free):
		advise("Defragment", "Defragment: that shrinks the file by about %s, and by whatever a compaction has freed.", dataSize(free))
	case isMuch(compactable):
		advise("Defragment", "Then defragment, because a compaction does not shrink the file.")
	}

	// Current keys matter once they take half of the quota. With no known quota, the file's size stands in for it.
	if (current >= cmp.Or(r.Quota, r.Bytes)/2 && isMuch(current)) || (r.NoSpace && len(all) == 0) {
		if len(r.Prefixes) > 0 {
			largest := slices.MaxFunc(r.Prefixes, func(a, b usage.Prefix) int { return cmp.Compare(a.Bytes, b.Bytes) })
			what := "the keys under " + largest.Prefix
			if largest.Prefix == "" {
				what = "the keys with no prefix"
			}
			if largest.Resource != "" {
				what += ", which are " + largest.Resource + " that you delete with kubectl,"
			}
			advise("DeleteKeys", "Delete what you no longer need, and then compact and defragment: %s take %s.", what, dataSize(largest.Bytes))
		}
		raise := "To keep all the keys and have more room, raise spec.flags.quota-backend-bytes."
		if r.NoSpace && !inPods {
			raise += " A control plane can store no plan now, so first run '" + cure.Command(r.Bytes, cmp.Or(r.Quota, r.Bytes)) + "' as root on one of its nodes."
		}
		advise("RaiseQuota", "%s", raise)
	}
	if r.NoSpace {
		advise("DisarmAlarm", "etcdplan compacts, defragments and disarms the alarm once the current keys fit. "+
			"With spec.defragmentation.policy: Never, do that yourself, and end with 'etcdctl alarm disarm'. Until then, etcd rejects writes.")
	}
	return all
}

func describeUsage(m measured) string {
	var summary, parts, prefixes, help table
	summary.add("Source:", m.Source)
	summary.add("Revision:", strconv.FormatInt(m.Revision, 10))
	size := dataSize(m.Bytes)
	if m.Quota > 0 {
		size += fmt.Sprintf(", which is %s of the quota of %s", share(m.Bytes, m.Quota), dataSize(m.Quota))
	}
	if summary.add("Database:", size); m.NoSpace {
		summary.add("Alarm:", "NOSPACE")
	}

	parts.add("PART", "SIZE", "SHARE")
	part := func(name string, bytes int64) {
		parts.add(name, dataSize(max(bytes, 0)), share(max(bytes, 0), m.Bytes))
	}
	part("Current keys and values", m.Total.Bytes)
	if rest := m.BytesInUse - m.Total.Bytes - m.Total.OldBytes; m.CountsOld {
		part("Old revisions", m.Total.OldBytes)
		part("Overhead", rest)
	} else {
		part("Old revisions and overhead", rest)
	}
	part("Free pages", m.Bytes-m.BytesInUse)

	shown, others := m.Prefixes[:min(len(m.Prefixes), shownPrefixes)], m.Other
	for _, prefix := range m.Prefixes[len(shown):] {
		others.Add(prefix.Amount)
	}
	hasResources := slices.ContainsFunc(shown, func(prefix usage.Prefix) bool { return prefix.Resource != "" })
	row := func(prefix, resource, keys, size, oldRevisions, oldSize string) {
		cells := []string{prefix}
		if hasResources {
			cells = append(cells, resource)
		}
		if cells = append(cells, keys, size); m.CountsOld {
			cells = append(cells, oldRevisions, oldSize)
		}
		prefixes.add(cells...)
	}
	amount := func(prefix, resource string, a usage.Amount) {
		row(prefix, cmp.Or(resource, "-"), strconv.FormatInt(a.Keys, 10), dataSize(a.Bytes), strconv.FormatInt(a.OldRevisions, 10), dataSize(a.OldBytes))
	}
	if len(shown) > 0 {
		row("PREFIX", "RESOURCE", "KEYS", "SIZE", "OLD REVISIONS", "OLD SIZE")
	}
	for _, prefix := range shown {
		amount(cmp.Or(prefix.Prefix, "(no prefix)"), prefix.Resource, prefix.Amount)
	}
	if others != (usage.Amount{}) {
		amount("(all others)", "", others)
	}

	if len(m.Advice) == 0 {
		help.add("Neither a compaction nor a defragmentation would gain much.")
	} else {
		help.add("To make room:")
	}
	for _, one := range m.Advice {
		help.add("- " + one.Message)
	}
	return joinTables(summary, parts, prefixes, help)
}

// dataSize is byteSize for sizes that may be under a KiB.
func dataSize(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%d B", bytes)
	}
	return byteSize(bytes)
}

func share(part, whole int64) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}

package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
)

const (
	// slowLogSync and slowCommit are the 99th percentiles that etcd's documentation asks a disk to stay under.
	slowLogSync, slowCommit = 10 * time.Millisecond, 25 * time.Millisecond
	// enoughWrites is the least number of writes that has a 99th percentile.
	enoughWrites = 100
	// maxSkew is how far clocks may differ before the controller's leases are unsafe, and before etcd warns.
	maxSkew = time.Second
	// lowSpacePercent is the highest threshold at which a kubelet evicts pods by default.
	lowSpacePercent = 15
	// nearlyFullPercent is the share of the quota at which a plan warns too.
	nearlyFullPercent = 80
)

// measured is a member whose metrics were read.
type measured struct {
	name string
	// plan is empty on a control plane.
	plan string
	cluster.Vitals
}

func (j *judge) measured() (all []measured) {
	for _, n := range j.Nodes {
		if n.Vitals != nil && n.Vitals.Error == "" {
			all = append(all, measured{n.Name, "", *n.Vitals})
		}
	}
	for _, m := range j.Members {
		if m.Vitals.Error == "" {
			all = append(all, measured{m.subject(), m.Plan, m.Vitals})
		}
	}
	return all
}

func (j *judge) checkFreeSpace() {
	var fullest *inspection.Disk
	var fullestOn string
	judgeDisk := func(subject string, disk inspection.Disk, database int64, fix string) {
		left := fmt.Sprintf("the disk of %s has %s free, of %s", disk.Dir, size(disk.Free), size(disk.Total))
		switch {
		case disk.Error != "":
			j.add(Skipped, FreeSpace, subject, disk.Error, "check that disk with `df`")
			return
		case disk.Free < fsutil.RoomForEtcd:
			j.add(Problem, FreeSpace, subject, left+", and etcd stops when it cannot grow its log", fix)
		case disk.Free < fsutil.RoomForEtcd+database:
			j.add(Warning, FreeSpace, subject, left+", which is too little for a snapshot or a defragmentation of the database of "+size(database), fix)
		case disk.Free < disk.Total/100*lowSpacePercent:
			j.add(Warning, FreeSpace, subject, fmt.Sprintf("%s, which is under %d%%", left, lowSpacePercent), fix)
		}
		if fullest == nil || disk.Free < fullest.Free {
			fullest, fullestOn = &disk, subject
		}
	}
	for _, n := range j.Nodes {
		for _, disk := range n.Disks {
			judgeDisk(n.Name, disk, cmp.Or(n.Vitals, &cluster.Vitals{}).DatabaseBytes, fmt.Sprintf(
				"enlarge the disk, or free some space. %s shows what takes it. Delete nothing in %s/member", shell("du", "-xhd1", disk.Dir), n.DataDir))
		}
	}
	for _, m := range j.Members {
		if m.Volume != nil {
			judgeDisk(m.subject(), *m.Volume, m.Vitals.DatabaseBytes, "raise spec.pods.storage.size in the plan "+m.Plan)
		}
	}
	if fullest != nil {
		j.pass(FreeSpace, "at least %s free, on %s", size(fullest.Free), fullestOn)
	}
}

func (j *judge) checkDatabase() {
	j.checkAlarms()
	all := slices.DeleteFunc(j.measured(), func(m measured) bool { return m.Quota <= 0 })
	if len(all) == 0 || j.has(Database, "", Problem) {
		return
	}
	percent := func(m measured) float64 { return 100 * float64(m.DatabaseBytes) / float64(m.Quota) }
	for _, m := range all {
		if percent(m) >= nearlyFullPercent {
			j.add(Warning, Database, m.name, fmt.Sprintf("the database has passed %d%% of its quota of %s, at which etcd rejects writes", nearlyFullPercent, size(m.Quota)),
				"see what fills the database with "+j.usage(m)+". Then delete keys, or raise spec.flags.quota-backend-bytes")
		}
	}
	if fullest := slices.MaxFunc(all, func(a, b measured) int { return cmp.Compare(percent(a), percent(b)) }); fullest.Quota == math.MaxInt64 {
		j.pass(Database, "etcd has no quota")
	} else {
		j.pass(Database, "at most %s, which is %.0f%% of the quota", size(fullest.DatabaseBytes), percent(fullest))
	}
}

// usage returns the command that measures the member's cluster.
func (j *judge) usage(m measured) string {
	if p, found := j.planOf(m.plan); found {
		return j.about(p, "usage")
	}
	return j.localUsage(m.name)
}

// localUsage returns the command that measures a node's member with no plan.
func (j *judge) localUsage(node string) string {
	words := []string{"etcdplan", "usage", "--local"}
	for _, n := range j.Nodes {
		for _, flag := range n.RecoverFlags {
			if n.Name == node && (strings.HasPrefix(flag, "--manifests-dir=") || strings.HasPrefix(flag, "--pki-dir=")) {
				words = append(words, flag)
			}
		}
	}
	return shell(words...) + " as root on " + node
}

// checkAlarms judges the alarms of the control plane's etcd. Every member knows every alarm.
func (j *judge) checkAlarms() {
	const noSpace = "etcd has raised NOSPACE, and rejects writes"
	i := slices.IndexFunc(j.Nodes, func(n inspection.Node) bool { return answers(n) && len(n.Etcd.Alarms) > 0 })
	if i < 0 {
		return
	}
	n := j.Nodes[i]
	// Only the agent that drives the cure knows how it stands.
	driver := n
	if i := slices.IndexFunc(j.Nodes, func(n inspection.Node) bool { return n.CureMessage != "" }); i >= 0 {
		driver = j.Nodes[i]
	}
	for _, alarm := range n.Etcd.Alarms {
		switch {
		case alarm.Kind != cluster.AlarmNoSpace:
			j.add(Problem, Database, "", fmt.Sprintf("etcd has raised %s for the member %s, and rejects writes", alarm.Kind, alarm.MemberID),
				"find the member whose data differs, if the ID is 0. On another member's node, remove it with `etcdctl member remove`, and then run `etcdctl alarm disarm`")
		case !n.Managed:
			j.add(Problem, Database, "", noSpace, "see what fills the database with "+j.localUsage(n.Name)+". Then run `etcdctl compact`, `etcdctl defrag` on each member, and `etcdctl alarm disarm`")
		case driver.CureReason == cure.ReasonCuring:
			j.add(Problem, Database, "", noSpace+". The agent on "+driver.Name+" is curing it: "+driver.CureMessage, "wait, and run this command again")
		case driver.CureMessage != "":
			j.quote(Problem, Database, "", noSpace+". The agent on "+driver.Name+" cannot cure it: "+driver.CureMessage, quotaFix(n))
		default:
			j.add(Problem, Database, "", noSpace, "wait a minute, since the agents cure that by themselves. If the alarm lasts, "+quotaFix(n))
		}
	}
}

func quotaFix(n inspection.Node) string {
	quota := n.Etcd.DBSize
	if n.Vitals != nil && n.Vitals.Quota > 0 {
		quota = n.Vitals.Quota
	}
	return "run " + shell(slices.Concat(strings.Fields(cure.Command(n.Etcd.DBSize, quota)), n.QuotaFlags)...) + " as root on " + n.Name
}

func (j *judge) checkLatency() {
	const fixMetrics = "check that etcd serves its metrics on 127.0.0.1, and that you may use pods/portforward"
	for _, n := range j.Nodes {
		if n.Vitals != nil && n.Vitals.Error != "" {
			j.add(Skipped, DiskLatency, n.Name, "etcd's metrics cannot be read: "+n.Vitals.Error, "add an http address to etcd's flag listen-metrics-urls")
		}
	}
	for _, m := range j.Members {
		if m.Vitals.Error != "" {
			j.add(Skipped, DiskLatency, m.subject(), "etcd's metrics, health and clock cannot be read: "+m.Vitals.Error, fixMetrics)
		}
	}

	all := j.measured()
	var logSync time.Duration
	var few []string
	for _, m := range all {
		slow := func(what string, found cluster.Latency, limit time.Duration) {
			if found.Count >= enoughWrites && found.P99 > limit && !j.has(DiskLatency, m.name, Warning) {
				j.add(Warning, DiskLatency, m.name, fmt.Sprintf("1%% of %s since etcd started took over %s, and etcd needs under %s", what, found.P99.Round(100*time.Microsecond), limit),
					"give etcd's data a faster disk, or a disk of its own. A slow disk delays every write, and causes elections")
			}
		}
		slow("the syncs of the log", m.LogSync, slowLogSync)
		slow("the commits to the database", m.Commit, slowCommit)
		if m.LogSync.Count < enoughWrites {
			few = append(few, m.name)
		} else {
			logSync = max(logSync, m.LogSync.P99)
		}
	}
	for _, name := range few {
		j.add(Skipped, DiskLatency, name, fmt.Sprintf("etcd has made under %d writes since it started, which is too few to judge", enoughWrites), "run this command again after more writes")
	}
	if len(few) < len(all) {
		j.pass(DiskLatency, "99%% of the syncs of the log take under %s", logSync.Round(100*time.Microsecond))
	}
}

// reading is a member's clock. The readings of one cluster are all measured against one clock, which need not be right.
type reading struct {
	name string
	cluster.Clock
}

func (j *judge) checkClocks() {
	var clusters [][]reading
	var best []reading
	for _, n := range j.Nodes {
		readings := []reading{{name: n.Name}}
		for _, other := range n.Others {
			if other.Clock != nil {
				readings = append(readings, reading{other.Name, *other.Clock})
			}
		}
		if len(readings) > len(best) {
			best = readings
		}
	}
	clusters = append(clusters, best)
	byPlan := map[string]int{}
	for _, m := range j.Members {
		// A node that has asked the other members has read their clocks.
		if m.Vitals.Error != "" || (m.Plan == "" && len(best) > 1) {
			continue
		}
		if byPlan[m.Plan] == 0 {
			byPlan[m.Plan], clusters = len(clusters), append(clusters, nil)
		}
		clusters[byPlan[m.Plan]] = append(clusters[byPlan[m.Plan]], reading{m.subject(), m.Clock})
	}
	for _, readings := range clusters {
		j.compareClocks(readings)
	}
}

func (j *judge) compareClocks(readings []reading) {
	const fix = "synchronize the nodes' clocks with NTP, and check them with `timedatectl`"
	readings = slices.DeleteFunc(readings, func(r reading) bool {
		if r.Error != "" {
			j.add(Skipped, Clocks, r.name, "the clock cannot be read: "+r.Error, fix)
		}
		return r.Error != ""
	})
	if len(readings) < 2 {
		return
	}
	ahead := slices.MaxFunc(readings, func(a, b reading) int { return cmp.Compare(a.Least, b.Least) })
	behind := slices.MinFunc(readings, func(a, b reading) int { return cmp.Compare(a.Most, b.Most) })
	if skew := ahead.Least - behind.Most; skew > maxSkew {
		j.add(Problem, Clocks, ahead.name, fmt.Sprintf("the clock is at least %s ahead of the clock of %s, and they must agree within %s", skew.Truncate(100*time.Millisecond), behind.name, maxSkew), fix)
	}
	j.pass(Clocks, "the members' clocks agree within about %s", maxSkew)
}

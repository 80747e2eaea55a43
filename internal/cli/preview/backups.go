package preview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// losses collects the ways in which a change shortens or ends what can be restored.
type losses struct {
	old, next v1.BackupSettings
	found     []string
}

// backupLosses compares the backups before and after a change. Backups follow spec.snapshots even while the plan is
// suspended or stalled, so the history matters only if the old version did not reach the cluster.
func (p pair) backupLosses(verdict Verdict) []string {
	var before *v1.EtcdLifecyclePlan
	switch {
	case p.old != nil && (p.old.withheld(false) == "" || !p.past.known):
		before = p.old.Object
	case p.past.known:
		before = p.past.effective
	}
	l := &losses{found: []string{}}
	if before == nil || (p.next == nil && verdict != Orphaned) || verdict == NoChange {
		return l.found
	}

	old := plan.Parse(before)
	if l.old = old.Backup; p.next == nil {
		l.ofDeletion(old)
		return l.found
	}
	next := plan.Parse(p.next.Object)
	l.next = next.Backup
	if next.Released && !old.Released {
		l.add("Released ends all backups and restore tests. The backups that exist are kept.")
	}
	if len(old.BackupErrors()) == 0 && len(next.BackupErrors()) == 0 {
		l.ofSnapshots()
		l.ofBucket()
	}
	return l.found
}

func (l *losses) add(format string, args ...any) {
	l.found = append(l.found, fmt.Sprintf(format, args...))
}

func (l *losses) ofDeletion(old plan.Plan) {
	switch {
	case old.Released || old.Stopped:
	case old.Bucket != nil:
		l.add("The backup worker keeps running, but restore tests end, and nothing reports a backup that fails.")
	case old.Backup.Schedule != v1.ScheduleNever:
		l.add("Scheduled snapshots end. Those that exist are kept.")
	}
}

func (l *losses) ofSnapshots() {
	old, next := l.old, l.next
	if next.Keep < old.Keep {
		kept := "on each disk"
		if next.Bucket != nil {
			kept = "from before version changes"
		}
		l.add("The number of snapshots %s falls from %d to %d. The next such snapshot deletes the older ones.", kept, old.Keep, next.Keep)
	}

	uploadsChanges := next.Bucket != nil && next.ChangeInterval.Duration > 0
	switch {
	case old.Schedule == next.Schedule || old.Schedule == v1.ScheduleNever:
	case next.Schedule == v1.ScheduleNever && uploadsChanges:
		l.add("Scheduled snapshots end, so a restore has more changes to replay.")
	case next.Schedule == v1.ScheduleNever:
		l.add("Scheduled snapshots end, so later writes cannot be restored.")
	case !uploadsChanges:
		oldLongest, oldUsual := gapsOf(old)
		longest, usual := gapsOf(next)
		if longest > oldLongest {
			l.add("The longest time between two snapshots grows from %s to %s, and a restore can lose that much.", formatDuration(oldLongest), formatDuration(longest))
		}
		if old.Bucket == nil && next.Bucket == nil && usual*time.Duration(next.Keep) < oldUsual*time.Duration(old.Keep) && usual < oldUsual {
			l.add("Snapshots replace each other sooner, so they reach less far back. To make up for that, raise snapshots.keep.")
		}
	}
}

// gapsOf returns the longest and the average time between two snapshots. It samples a fixed period, so that equal
// plans give equal reports.
func gapsOf(settings v1.BackupSettings) (longest, usual time.Duration) {
	// That many times cover more than a week, even at one a minute.
	const samples = 11_000
	schedule := plan.SnapshotSchedule(settings, "")
	first := schedule.Next(time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC))
	last, count := first, time.Duration(0)
	for ; count < samples && last.Sub(first) < 366*24*time.Hour; count++ {
		next := schedule.Next(last)
		longest, last = max(longest, next.Sub(last)), next
	}
	return longest, (last.Sub(first) / count).Round(time.Minute)
}

func (l *losses) ofBucket() {
	old, next := l.old, l.next
	switch {
	case old.Bucket == nil:
		return
	case next.Bucket == nil:
		l.add("Backups no longer go to a bucket, so each member only saves snapshots on its own disk. The bucket keeps what it has, and nothing expires there.")
		return
	case !plan.SamePlace(old.Bucket.URL, next.Bucket.URL):
		l.add("Backups begin afresh at the new URL. Earlier times can be restored only from the old URL, where nothing expires.")
	case next.Retention.Duration < old.Retention.Duration:
		l.add("The bucket reaches back %s instead of %s, and older backups are deleted for good.", formatDuration(next.Retention.Duration), formatDuration(old.Retention.Duration))
	}

	switch was, is := old.ChangeInterval.Duration, next.ChangeInterval.Duration; {
	case was > 0 && is == 0:
		l.add("Changes are no longer uploaded, so only the times of snapshots can be restored.")
	case was > 0 && is > was:
		l.add("A restore can lose the last %s of writes instead of the last %s.", formatDuration(is), formatDuration(was))
	}

	oldKeys, keys := encryptionOf(old), encryptionOf(next)
	removed := slices.DeleteFunc(slices.Clone(oldKeys.Recipients), func(key string) bool { return slices.Contains(keys.Recipients, key) })
	switch {
	case len(removed) > 0 && len(keys.Recipients) == 0:
		l.add("New backups are not encrypted. Keep the age identities, because earlier backups still need them.")
	case len(removed) > 0:
		l.add("The identities of the removed recipients (%s) cannot decrypt new backups. Keep them, because earlier backups may need them.", abridgeKeys(removed))
	}

	switch {
	case old.TestSchedule == v1.ScheduleNever:
	case next.TestSchedule == v1.ScheduleNever:
		l.add("Restore tests end, so nothing proves that the backups can be restored, and retention no longer waits for a test.")
	case checksOnlyDigests(keys) && !checksOnlyDigests(oldKeys):
		l.add("Restore tests check only digests, because the plan names no age identity. Without an identity, no new backup can be restored.")
	}
}

func encryptionOf(settings v1.BackupSettings) v1.Encryption {
	if settings.Bucket.Encryption == nil {
		return v1.Encryption{}
	}
	return *settings.Bucket.Encryption
}

func checksOnlyDigests(keys v1.Encryption) bool {
	return len(keys.Recipients) > 0 && keys.SecretRef == nil
}

// abridgeKeys lists the beginning of each public key, because a post-quantum key has about 2,000 characters.
func abridgeKeys(keys []string) string {
	short := make([]string, len(keys))
	for i, key := range keys {
		short[i] = key[:16] + "..."
	}
	return strings.Join(short, ", ")
}

// withBackupDefaults returns spec.snapshots as the controller reads it.
func withBackupDefaults(object *v1.EtcdLifecyclePlan) v1.Snapshots {
	spec, parsed := object.Spec.Snapshots, plan.Parse(object)
	spec.Schedule, spec.TestSchedule = parsed.Backup.Schedule, parsed.Backup.TestSchedule
	spec.ChangeInterval, spec.Retention = &parsed.Backup.ChangeInterval, &parsed.Backup.Retention
	switch {
	case parsed.Bucket != nil:
		spec.Encryption = parsed.Bucket.Encryption
	case spec.Encryption != nil && spec.Encryption.SecretRef != nil:
		spec.Encryption = &v1.Encryption{SecretRef: spec.Encryption.SecretRef}
	default:
		spec.Encryption = nil
	}
	return spec
}

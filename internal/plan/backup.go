package plan

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/plan/schedule"
)

const (
	minChangeInterval = time.Second
	minRetention      = time.Minute
)

// DefaultBackup returns the settings of a plan that has no spec.snapshots.
func DefaultBackup() v1.BackupSettings {
	return v1.BackupSettings{Keep: 5, ChangeInterval: metav1.Duration{Duration: 5 * time.Second}, Retention: metav1.Duration{Duration: 168 * time.Hour}}
}

// parseBackup reads spec.snapshots. The CRD has no defaults for the schedules and the durations, because a default
// would change the hash of every stored spec, and so retry what has failed.
func (p *Plan) parseBackup(spec v1.Snapshots) {
	defaults := DefaultBackup()
	p.Backup = v1.BackupSettings{
		Keep: cmp.Or(spec.Keep, defaults.Keep), Schedule: tidy(spec.Schedule), TestSchedule: tidy(spec.TestSchedule),
		ChangeInterval: ptr.Deref(spec.ChangeInterval, defaults.ChangeInterval), Retention: ptr.Deref(spec.Retention, defaults.Retention),
	}
	encryption, errs := parseEncryption("spec.snapshots.encryption", spec.Encryption)
	if spec.URL != "" {
		p.Bucket = &v1.Bucket{URL: spec.URL, SecretRef: ptr.Deref(spec.SecretRef, v1.SecretReference{}), ServiceAccountName: spec.ServiceAccountName, Encryption: encryption}
	}
	p.Backup.Bucket, p.KeepSnapshots = p.Bucket, p.Backup.Keep

	switch {
	case len(errs) > 0 || encryption == nil:
	case p.Bucket != nil && len(encryption.Recipients) == 0:
		errs = Invalid("spec.snapshots.encryption", "has no recipients, so secretRef would encrypt nothing; add the identity's public key, which `age-keygen -y` prints")
	case p.Bucket == nil && len(encryption.Recipients) > 0:
		errs = Invalid("spec.snapshots.encryption.recipients", "applies only to a bucket, and snapshots on the members' disks are not encrypted; set spec.snapshots.url, or remove the recipients")
	}
	p.backupErrors = slices.Concat(backupErrors(p.Backup), errs)
}

func tidy(cron string) string { return strings.Join(strings.Fields(cron), " ") }

func backupErrors(settings v1.BackupSettings) (errs field.ErrorList) {
	if settings.Bucket != nil {
		if _, err := bucketurl.Parse(settings.Bucket.URL); err != nil {
			errs = Invalid("spec.snapshots.url", "%s", err)
		}
	}
	if _, err := schedule.Parse(SnapshotSchedule(settings, "").Text); err != nil {
		errs = append(errs, Invalid("spec.snapshots.schedule", "%s", err)...)
	}
	if interval := settings.ChangeInterval.Duration; interval != 0 && interval < minChangeInterval {
		errs = append(errs, Invalid("spec.snapshots.changeInterval", "must be at least 1s; set 0s to upload only snapshots")...)
	}
	if settings.Retention.Duration < minRetention {
		errs = append(errs, Invalid("spec.snapshots.retention", "must be at least 1m; give how far back you want to restore, such as 168h")...)
	}
	if _, err := schedule.Parse(TestSchedule(settings, "").Text); err != nil {
		errs = append(errs, Invalid("spec.snapshots.testSchedule", "%s", err)...)
	}
	return errs
}

// parseEncryption returns the valid recipients, sorted, or nil if nothing is set. An invalid recipient may be a
// secret key, so it is neither kept nor quoted.
func parseEncryption(path string, spec *v1.Encryption) (*v1.Encryption, field.ErrorList) {
	if spec == nil || (len(spec.Recipients) == 0 && spec.SecretRef == nil) {
		return nil, nil
	}
	parsed, postQuantum := &v1.Encryption{SecretRef: spec.SecretRef}, 0
	var errs field.ErrorList
	for i, text := range spec.Recipients {
		text = strings.TrimSpace(text)
		_, classicErr := age.ParseX25519Recipient(text)
		_, hybridErr := age.ParseHybridRecipient(text)
		switch at := fmt.Sprintf("%s.recipients[%d]", path, i); {
		case strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-"):
			errs = append(errs, Invalid(at, "is a secret key, which is now exposed; make a new key with age-keygen, and give only its public key here")...)
		case classicErr != nil && hybridErr != nil:
			errs = append(errs, Invalid(at, "is not an age public key; give one key that begins with age1, as `age-keygen -y` prints it")...)
		default:
			if parsed.Recipients = append(parsed.Recipients, text); hybridErr == nil {
				postQuantum++
			}
		}
	}
	if postQuantum > 0 && postQuantum < len(parsed.Recipients) {
		errs = append(errs, Invalid(path+".recipients", "has post-quantum keys beside classic keys, which age does not allow; keep one kind")...)
	}
	slices.Sort(parsed.Recipients)
	parsed.Recipients = slices.Compact(parsed.Recipients)
	return parsed, errs
}

// SamePlace reports whether two valid URLs name the same prefix of the same bucket.
func SamePlace(one, other string) bool {
	a, _ := bucketurl.Parse(one)
	b, _ := bucketurl.Parse(other)
	return a.Scheme == b.Scheme && a.Bucket == b.Bucket && a.Path == b.Path && a.Endpoint == b.Endpoint && a.Account == b.Account && a.Domain == b.Domain
}

// BackupLocation returns the URL of a cluster's folder under a valid URL.
func BackupLocation(url, backupID string) string {
	place, _ := bucketurl.Parse(url)
	return place.Join(backupID).String()
}

// Schedule is a series of times, with its cron expression.
type Schedule struct {
	schedule.Schedule
	// Text is a cron expression, or Never.
	Text string
}

// SnapshotSchedule returns when a cluster takes snapshots. The default is every 6 hours.
func SnapshotSchedule(settings v1.BackupSettings, backupID string) Schedule {
	minute := minuteOfDay("snapshot " + backupID)
	return scheduleOf(cmp.Or(settings.Schedule, fmt.Sprintf("%d %d-23/6 * * *", minute%60, minute/60%6)))
}

// TestSchedule returns when a cluster's backups are tested. The default is once a day.
func TestSchedule(settings v1.BackupSettings, backupID string) Schedule {
	minute := minuteOfDay("test " + backupID)
	return scheduleOf(cmp.Or(settings.TestSchedule, fmt.Sprintf("%d %d * * *", minute%60, minute/60)))
}

func scheduleOf(text string) Schedule {
	times, _ := schedule.Parse(text) // BackupErrors reports an invalid schedule
	return Schedule{times, text}
}

// minuteOfDay spreads clusters over the day, so that those that share a bucket or a node do not all work at once.
func minuteOfDay(seed string) uint32 {
	hash := fnv.New32a()
	hash.Write([]byte(seed))
	return hash.Sum32() % (24 * 60)
}

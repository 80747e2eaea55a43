package plan

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func TestBackupErrors(t *testing.T) {
	classic, err := age.GenerateX25519Identity()
	succeed(t, err)
	hybrid, err := age.GenerateHybridIdentity()
	succeed(t, err)
	keys := strings.NewReplacer("BUCKET", "url: 's3://backups/etcd', secretRef: {name: keys}", "PUBLIC", classic.Recipient().String(),
		"QUANTUM", hybrid.Recipient().String(), "SECRET", classic.String(), "LOWER", strings.ToLower(hybrid.String()))

	for fields, want := range map[string]string{
		"": "",
		"url: 'gs://backups', serviceAccountName: backups":                    "",
		"schedule: Never, testSchedule: '@weekly', changeInterval: 0s":        "",
		"schedule: ' 0  2 * * * ', changeInterval: 1s, retention: 1m":         "",
		`BUCKET, encryption: {recipients: ["PUBLIC\r\n", PUBLIC]}`:            "",
		"BUCKET, encryption: {recipients: [QUANTUM], secretRef: {name: age}}": "",
		"encryption: {secretRef: {name: age}}":                                "",

		"url: 'ftp://backups', secretRef: {name: keys}": "url: ",
		"schedule: never":                                     "schedule: ",
		"testSchedule: '0 0 30 2 *'":                          "testSchedule: names a day that does not exist",
		"changeInterval: 999ms":                               "changeInterval: must be at least 1s",
		"retention: 0s":                                       "retention: must be at least 1m",
		"BUCKET, encryption: {secretRef: {name: age}}":        "encryption: has no recipients",
		"encryption: {recipients: [PUBLIC]}":                  "encryption.recipients: applies only to a bucket",
		"BUCKET, encryption: {recipients: [PUBLIC, QUANTUM]}": "encryption.recipients: has post-quantum keys beside classic keys",
		"BUCKET, encryption: {recipients: [PUBLICx]}":         "encryption.recipients[0]: is not an age public key",
		"BUCKET, encryption: {recipients: [PUBLIC, SECRET]}":  "encryption.recipients[1]: is a secret key",
		"BUCKET, encryption: {recipients: [LOWER]}":           "encryption.recipients[0]: is a secret key",

		`BUCKET, encryption: {recipients: ["# public key: PUBLIC\nSECRET"]}`: "encryption.recipients[0]: is a secret key",
	} {
		plan := readPlan(t, "{upgrade: {version: 3.6.17}, snapshots: {"+keys.Replace(fields)+"}}")
		errs := plan.Validate(time.Now())
		got := Describe(errs)
		if (want == "" && got != "") || (want != "" && (len(errs) != 1 || !strings.HasPrefix(got, "spec.snapshots."+want))) {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
		if kept := fmt.Sprint(errs, encryptionOf(plan.Bucket)); strings.Contains(strings.ToUpper(kept), "AGE-SECRET") {
			t.Errorf("%s: the plan keeps a secret key", fields)
		}
	}
}

func encryptionOf(bucket *v1.Bucket) *v1.Encryption {
	if bucket == nil {
		return nil
	}
	return bucket.Encryption
}

// A journal holds these hashes. If one changes, an upgrade of the controller retries what has failed, or
// restores an outdated snapshot.
func TestStoredHashesArePinned(t *testing.T) {
	const spec = `{pods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17},
		snapshots: {url: "s3://backups/etcd", secretRef: {name: keys}, keep: 5},
		bootstrap: {snapshot: {url: "s3://backups/a.db", secretRef: {name: keys}}}}`
	plan := readPlan(t, spec)
	if got := plan.Attempt.Spec; got != "73189133a1a2" {
		t.Errorf("the attempt has the hash %s", got)
	}
	if got := RestoreDigest(plan.Restore); got != Digest("s3://backups/a.db") {
		t.Errorf("the snapshot has the hash %s", got)
	}
}

func TestRestore(t *testing.T) {
	read := func(fields string) Plan {
		return readPlan(t, "{snapshots: {encryption: {secretRef: {name: shared}}}, bootstrap: {snapshot: {url: 's3://backups', secretRef: {name: keys}, "+fields+"}}}")
	}
	for fields, want := range map[string]string{"": "shared", "encryption: {}": "shared", "encryption: {secretRef: {name: own}}": "own"} {
		plan := read(fields)
		if len(plan.RestoreErrors()) > 0 || !reflect.DeepEqual(plan.Restore.Encryption, &v1.Encryption{SecretRef: &v1.SecretReference{Name: want}}) {
			t.Errorf("%s: got %+v, %v", fields, plan.Restore.Encryption, plan.RestoreErrors())
		}
	}
	digests := map[string]bool{}
	for _, point := range []string{"", "revision: 7", "revision: 8", "time: '2027-01-09T02:04:00Z'", "time: '2027-01-09T03:04:00+01:00'"} {
		digests[RestoreDigest(read(point).Restore)] = true
	}
	if len(digests) != 4 {
		t.Errorf("four points have %d hashes", len(digests))
	}
	if got := Describe(read("time: yesterday").RestoreErrors()); !strings.HasPrefix(got, "spec.bootstrap.snapshot.time: ") {
		t.Errorf("got %q", got)
	}
}

func TestDefaultSchedulesAreSpread(t *testing.T) {
	snapshots, tests := map[string]bool{}, map[string]bool{}
	for i := range 100 {
		id := fmt.Sprintf("%016x", i)
		for period, schedule := range map[time.Duration]Schedule{6 * time.Hour: SnapshotSchedule(DefaultBackup(), id), 24 * time.Hour: TestSchedule(DefaultBackup(), id)} {
			at := schedule.Next(time.Unix(0, 0))
			for range 5 {
				if next := schedule.Next(at); next.Sub(at) != period {
					t.Fatalf("%s goes from %s to %s", schedule.Text, at, next)
				}
				at = at.Add(period)
			}
		}
		snapshots[SnapshotSchedule(DefaultBackup(), id).Text], tests[TestSchedule(DefaultBackup(), id).Text] = true, true
	}
	if len(snapshots) < 70 || len(tests) < 85 {
		t.Errorf("100 clusters have %d schedules of snapshots, and %d of tests", len(snapshots), len(tests))
	}
}

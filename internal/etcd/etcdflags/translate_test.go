package etcdflags_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

func flagsOf(line string) map[string]string {
	flags := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(word, "=")
		flags[name] = value
	}
	return flags
}

func TestTranslateGoesBothWays(t *testing.T) {
	for _, tc := range []struct{ old, modern string }{
		{"log-level=warn experimental-unheard-of=1", "log-level=warn experimental-unheard-of=1"},
		{"experimental-watch-progress-notify-interval=5s", "watch-progress-notify-interval=5s"},
		{"experimental-compaction-batch-limit=500", "compaction-batch-limit=500"},
		{"experimental-initial-corrupt-check=true", "feature-gates=InitialCorruptCheck=true"},
		{"experimental-txn-mode-write-with-shared-buffer=false", "feature-gates=TxnModeWriteWithSharedBuffer=false"},
		{
			"experimental-enable-lease-checkpoint=true experimental-compact-hash-check-enabled=false",
			"feature-gates=CompactHashCheck=false,LeaseCheckpoint=true",
		},
	} {
		for minor, want := range map[int]string{5: tc.old, 6: tc.modern, 7: tc.modern} {
			for _, declared := range []string{tc.old, tc.modern, tc.old + " " + tc.modern} {
				if got, problems := etcdflags.Translate(flagsOf(declared), minor); !maps.Equal(got, flagsOf(want)) || len(problems) > 0 {
					t.Errorf("%s for 3.%d: got %v and %v, want %s", declared, minor, got, problems, want)
				}
			}
		}
	}
}

func TestTranslateMergesAndReports(t *testing.T) {
	for _, tc := range []struct {
		declared      string
		minor         int
		want, problem string
	}{
		{"feature-gates=Zeta=1,Alpha=F experimental-initial-corrupt-check=true", 7, "feature-gates=Alpha=false,InitialCorruptCheck=true,Zeta=true", ""},
		{"feature-gates=", 7, "", ""},
		{"enable-v2=true", 5, "enable-v2=true", ""},
		{"enable-v2=true log-level=warn", 6, "log-level=warn", "spec.flags.enable-v2: does not exist in etcd 3.6"},
		{"max-learners=2", 5, "", "spec.flags.max-learners: does not exist in etcd 3.5"},
		{"experimental-warning-unary-request-duration=1s", 5, "", "does not exist in etcd 3.5"},
		{"experimental-warning-unary-request-duration=1s", 7, "warning-unary-request-duration=1s", ""},
		{"feature-gates=Alpha=true,LeaseCheckpoint=true", 5, "experimental-enable-lease-checkpoint=true", `the feature gate "Alpha" does not exist`},
		{"corrupt-check-time=1m experimental-corrupt-check-time=2m", 6, "corrupt-check-time=1m", `which another flag sets to "1m"`},
		{"corrupt-check-time=1m experimental-corrupt-check-time=2m", 5, "experimental-corrupt-check-time=1m", `which another flag sets to "1m"`},
		{"experimental-initial-corrupt-check=true feature-gates=InitialCorruptCheck=false", 7, "feature-gates=InitialCorruptCheck=true", "sets InitialCorruptCheck"},
	} {
		declared := flagsOf(tc.declared)
		got, problems := etcdflags.Translate(declared, tc.minor)
		if !maps.Equal(got, flagsOf(tc.want)) || !maps.Equal(declared, flagsOf(tc.declared)) {
			t.Errorf("%s for 3.%d: got %v from %v, want %s", tc.declared, tc.minor, got, declared, tc.want)
		}
		if tc.problem == "" && len(problems) > 0 || tc.problem != "" && (len(problems) != 1 || !strings.Contains(problems[0].Field+": "+problems[0].Detail, tc.problem)) {
			t.Errorf("%s for 3.%d: got the problems %v, want %q", tc.declared, tc.minor, problems, tc.problem)
		}
	}
}

package etcdflags

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/etcdplan/etcdplan/internal/redact"
)

const (
	featureGates = "feature-gates"
	experimental = "experimental-"
)

// promoted are the flags that lost their experimental- prefix in 3.6.
var promoted = []string{
	"bootstrap-defrag-threshold-megabytes", "compact-hash-check-time", "compaction-batch-limit",
	"compaction-sleep-interval", "corrupt-check-time", "distributed-tracing-address",
	"distributed-tracing-instance-id", "distributed-tracing-sampling-rate",
	"distributed-tracing-service-name", "downgrade-check-time", "enable-distributed-tracing",
	"memory-mlock", "peer-skip-client-san-verification", "snapshot-catchup-entries",
	"warning-apply-duration", "warning-unary-request-duration", "watch-progress-notify-interval",
}

// flagOfGate maps a feature gate to the separate flag that it was in 3.5.
var flagOfGate = map[string]string{
	"CompactHashCheck":             "experimental-compact-hash-check-enabled",
	"InitialCorruptCheck":          "experimental-initial-corrupt-check",
	"LeaseCheckpoint":              "experimental-enable-lease-checkpoint",
	"LeaseCheckpointPersist":       "experimental-enable-lease-checkpoint-persist",
	"StopGRPCServiceOnDefrag":      "experimental-stop-grpc-service-on-defrag",
	"TxnModeWriteWithSharedBuffer": "experimental-txn-mode-write-with-shared-buffer",
}

// lifetimes holds the first and last minor version of each flag that only some minor versions have.
var lifetimes = map[string]struct{ first, last int }{
	"enable-v2":                      {5, 5},
	"experimental-enable-v2v3":       {5, 5},
	"proxy-dial-timeout":             {5, 5},
	"proxy-failure-wait":             {5, 5},
	"proxy-read-timeout":             {5, 5},
	"proxy-refresh-interval":         {5, 5},
	"proxy-write-timeout":            {5, 5},
	"log-format":                     {6, 7},
	"max-learners":                   {6, 7},
	"warning-unary-request-duration": {6, 7},
}

// Translate spells parsed flags for etcd 3.<minor>. A flag that the minor version does not have is left out
// and reported. The caller treats that as an error for a plan's target, and ignores it for an intermediate
// version. A flag that this package does not know is passed on, for etcd to check.
func Translate(flags map[string]string, minor int) (map[string]string, field.ErrorList) {
	t := newTranslation(minor)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		t.add(name, flags[name])
	}
	return t.spelt(), t.problems
}

type translation struct {
	minor        int
	flags, gates map[string]string
	problems     field.ErrorList
}

func newTranslation(minor int) *translation {
	return &translation{minor: minor, flags: map[string]string{}, gates: map[string]string{}}
}

func (t *translation) spelt() map[string]string {
	if len(t.gates) > 0 {
		var pairs []string
		for _, gate := range slices.Sorted(maps.Keys(t.gates)) {
			pairs = append(pairs, gate+"="+t.gates[gate])
		}
		t.flags[featureGates] = strings.Join(pairs, ",")
	}
	return t.flags
}

func (t *translation) add(key, value string) {
	if key == featureGates {
		gates, _ := parseGates(value) // Parse has checked it
		for _, gate := range slices.Sorted(maps.Keys(gates)) {
			t.addGate(key, gate, gates[gate])
		}
		return
	}
	if gate := gateOfFlag(key); gate != "" {
		t.addGate(key, gate, value)
		return
	}

	name := key
	bare := strings.TrimPrefix(key, experimental)
	renamed := slices.Contains(promoted, bare)
	if renamed {
		name = bare
	}
	if life, limited := lifetimes[name]; limited && (t.minor < life.first || t.minor > life.last) {
		t.fail(key, "does not exist in etcd 3.%d; remove it", t.minor)
		return
	}
	if renamed && t.minor == 5 {
		name = experimental + bare
	}
	t.set(t.flags, key, name, value)
}

func (t *translation) addGate(key, gate, value string) {
	if on, err := strconv.ParseBool(value); err == nil {
		value = strconv.FormatBool(on)
	}
	flag, wasFlag := flagOfGate[gate]
	switch {
	case t.minor > 5:
		t.set(t.gates, key, gate, value)
	case wasFlag:
		t.set(t.flags, key, flag, value)
	default:
		t.fail(key, "the feature gate %q does not exist in etcd 3.5; remove it", gate)
	}
}

func (t *translation) set(into map[string]string, key, name, value string) {
	if earlier, found := into[name]; found && earlier != value {
		t.fail(key, "sets %s, which another flag sets to %q; remove one", name, redact.Value(earlier))
		return
	}
	into[name] = value
}

func (t *translation) fail(key, format string, args ...any) {
	t.problems = append(t.problems, Invalid(key, fmt.Sprintf(format, args...)))
}

func parseGates(value string) (map[string]string, error) {
	gates := map[string]string{}
	for pair := range strings.SplitSeq(value, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		gate, setting, _ := strings.Cut(pair, "=")
		gate, setting = strings.TrimSpace(gate), strings.TrimSpace(setting)
		if _, err := strconv.ParseBool(setting); err != nil || gate == "" {
			return nil, fmt.Errorf("%q is not a setting; write gates as A=true,B=false", redact.Value(value))
		}
		gates[gate] = setting
	}
	return gates, nil
}

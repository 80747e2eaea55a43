package etcdflags_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

const (
	kubeadm35 = "experimental-initial-corrupt-check=true experimental-watch-progress-notify-interval=5s snapshot-count=10000"
	kubeadm36 = "feature-gates=InitialCorruptCheck=true watch-progress-notify-interval=5s snapshot-count=10000"
)

// stored returns displaced as an agent reads it back from its disk.
func stored(t *testing.T, displaced etcdflags.Displaced) (read etcdflags.Displaced) {
	t.Helper()
	text, err := json.Marshal(displaced)
	if err == nil {
		err = json.Unmarshal(text, &read)
	}
	if err != nil {
		t.Fatal(err)
	}
	return read
}

func TestOverlay(t *testing.T) {
	type step struct {
		minor          int
		declared, want string
	}
	for name, test := range map[string]struct {
		adopted string
		steps   []step
	}{
		"kubeadm's flags go up and back": {kubeadm35, []step{{5, "", kubeadm35}, {6, "", kubeadm36}, {7, "", kubeadm36}, {5, "", kubeadm35}}},
		"removal restores the adopted value": {"a=1", []step{
			{6, "a=2 b=2", "a=2 b=2"}, {6, "a=3 b=3", "a=3 b=3"}, {6, "b=3", "a=1 b=3"}, {6, "", "a=1"},
		}},
		"an empty value is a value": {"a=", []step{{6, "a=1", "a=1"}, {6, "", "a="}}},
		"removal in another minor": {kubeadm35, []step{
			{
				5, "watch-progress-notify-interval=1s feature-gates=InitialCorruptCheck=false",
				"experimental-initial-corrupt-check=false experimental-watch-progress-notify-interval=1s snapshot-count=10000",
			},
			{7, "", kubeadm36},
		}},
		"gates merge": {"feature-gates=B=true,A=true", []step{
			{6, "feature-gates=C=1,A=false", "feature-gates=A=false,B=true,C=true"}, {6, "", "feature-gates=A=true,B=true"},
		}},
		"the last gate takes its flag along": {"", []step{{6, "feature-gates=A=true", "feature-gates=A=true"}, {6, "", ""}}},
		"what a minor lacks is left out":     {"enable-v2=true", []step{{5, "log-format=json", "enable-v2=true"}, {6, "log-format=json", "log-format=json"}}},
		"gates from a variable stay": {"feature-gates=$(GATES)", []step{
			{6, "", "feature-gates=$(GATES)"}, {6, "feature-gates=A=true", "feature-gates=$(GATES),A=true"}, {7, "", "feature-gates=$(GATES)"},
		}},
		"a gate's value from a variable stays": {"experimental-initial-corrupt-check=$(ON)", []step{
			{5, "", "experimental-initial-corrupt-check=$(ON)"}, {6, "feature-gates=A=true", "feature-gates=A=true,InitialCorruptCheck=$(ON)"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			flags := flagsOf(test.adopted)
			var displaced etcdflags.Displaced
			for i, step := range test.steps {
				flags, displaced = etcdflags.Overlay(flags, stored(t, displaced), flagsOf(step.declared), step.minor)
				if !maps.Equal(flags, flagsOf(step.want)) {
					t.Fatalf("step %d gave %v, want %s", i, flags, step.want)
				}
			}
		})
	}
}

func TestOverlayIsIdempotentAndLeavesNoTrace(t *testing.T) {
	choices := [][]string{
		{"", "a=1", "a=2", "a="},
		{"", "compaction-batch-limit=1", "experimental-compaction-batch-limit=2"},
		{"", "feature-gates=LeaseCheckpoint=true", "feature-gates=CompactHashCheck=0,LeaseCheckpoint=false", "experimental-enable-lease-checkpoint=1"},
		{"", "experimental-initial-corrupt-check=true", "experimental-initial-corrupt-check=false"},
	}
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() map[string]string {
		var words []string
		for _, choice := range choices {
			words = append(words, choice[random.IntN(len(choice))])
		}
		return flagsOf(strings.Join(words, " "))
	}
	for range 300 {
		adopted := draw()
		flags, displaced := adopted, etcdflags.Displaced{}
		for range 4 {
			declared, minor := draw(), 5+random.IntN(3)
			flags, displaced = etcdflags.Overlay(flags, displaced, declared, minor)
			again, _ := etcdflags.Overlay(flags, displaced, declared, minor)
			if !maps.Equal(again, flags) || !etcdflags.Includes(flags, declared) {
				t.Fatalf("%v over %v in 3.%d gave %v, then %v", declared, adopted, minor, flags, again)
			}
		}
		if flags, displaced = etcdflags.Overlay(flags, displaced, nil, 6); !etcdflags.Equal(flags, adopted) || len(displaced) > 0 {
			t.Fatalf("adopted %v, and was left with %v and %v", adopted, flags, displaced)
		}
	}
}

func TestIncludesAndEqual(t *testing.T) {
	for _, test := range []struct {
		flags, part     string
		includes, equal bool
	}{
		{kubeadm35, kubeadm36, true, true},
		{"feature-gates=A=1,B=false", "feature-gates=B=0,A=true", true, true},
		{"feature-gates=A=true,B=true", "feature-gates=B=true", true, false},
		{"feature-gates=A=true", "feature-gates=A=false", false, false},
		{"experimental-initial-corrupt-check=false", "experimental-initial-corrupt-check=yes", false, false},
		{"a=1", "b=", false, false},
		{"a=1", "a=2", false, false},
	} {
		flags, part := flagsOf(test.flags), flagsOf(test.part)
		if includes, equal := etcdflags.Includes(flags, part), etcdflags.Equal(flags, part); includes != test.includes || equal != test.equal {
			t.Errorf("%s and %s: Includes = %t, Equal = %t", test.flags, test.part, includes, equal)
		}
	}
}

func TestTrustStaysWhenAPlanNoLongerSetsIt(t *testing.T) {
	found := map[string]string{"client-crl-file": "/etc/revoked.crl", "log-level": "debug"}
	flags, displaced := etcdflags.Overlay(found, etcdflags.Displaced{"client-crl-file": nil, "log-level": nil}, nil, 6)
	if want := map[string]string{"client-crl-file": "/etc/revoked.crl"}; !maps.Equal(flags, want) || len(displaced) > 0 {
		t.Errorf("got %v and %v, want %v", flags, displaced, want)
	}
	if etcdflags.Owned("client-crl-file") || etcdflags.Harmful("client-crl-file", "/etc/revoked.crl") {
		t.Error("a new member would not get it")
	}
}

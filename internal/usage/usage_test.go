package usage

import (
	"fmt"
	"strings"
	"testing"
)

func TestPrefixesAndResources(t *testing.T) {
	for _, c := range []struct {
		key              string
		depth            int
		prefix, resource string
	}{
		{"/orders/2027/1", 1, "/orders/", ""},
		{"/orders/2027/1", 2, "/orders/2027/", ""},
		{"/orders/2027/1", 9, "/orders/2027/", ""},
		{"orders/1", 1, "orders/", ""},
		{"session:alice", 3, "session:", ""},
		{"alice", 1, "", ""},
		{"/alice", 1, "/", ""},
		{"/alice/", 1, "/", ""},
		{"/", 1, "", ""},
		{"/\x1b[2J\xff\n\\é/1", 1, `/\x1b[2J\xff\n\\é/`, ""},
		{"/" + strings.Repeat("long", 100) + "/1", 1, "/", ""},
		{"/registry/health", 1, "/registry/", ""},
		{"/registry/secrets/team/password", 1, "/registry/secrets/", "secrets"},
		{"/registry/secrets/team/password", 5, "/registry/secrets/team/", "secrets"},
		{"/registry/minions/cp1", 2, "/registry/minions/", "nodes"},
		{"/registry/services/specs/default/kubernetes", 1, "/registry/services/specs/", "services"},
		{"/registry/services/endpoints/default/kubernetes", 1, "/registry/services/endpoints/", "endpoints"},
		{"/registry/cert-manager.io/orders/team/one", 1, "/registry/cert-manager.io/orders/", "orders.cert-manager.io"},
		{"/registry/example.com/one", 1, "/registry/example.com/", ""},
		{"/registry/masterleases/192.0.2.1", 1, "/registry/masterleases/", ""},
		{"/kubernetes.io/pods/team/one", 1, "/kubernetes.io/pods/", "pods"},
	} {
		tally := NewTally(c.depth)
		tally.AddKey([]byte(c.key), 10)
		want := Prefix{c.prefix, c.resource, Amount{Keys: 1, Bytes: int64(len(c.key) + 10)}}
		if got := tally.Report().Prefixes[0]; got != want {
			t.Errorf("%q at depth %d: got %+v, want %+v", c.key, c.depth, got, want)
		}
	}
}

func TestManyPrefixesTakeBoundedMemory(t *testing.T) {
	const count = 10 * MostPrefixes
	tally := NewTally(1)
	for i := range count {
		tally.AddKey(fmt.Appendf(nil, "/%d/key", i), 100)
		if tally.AddOld([]byte("/busy/key"), 1); len(tally.byPrefix) > 2*MostPrefixes {
			t.Fatalf("the tally holds %d prefixes", len(tally.byPrefix))
		}
	}
	report := tally.Report()
	if first := report.Prefixes[0]; first.Prefix != "/busy/" || first.OldRevisions != count || len(report.Prefixes) != MostPrefixes {
		t.Errorf("the first of %d prefixes is %+v", len(report.Prefixes), first)
	}
	sum := report.Other
	for _, prefix := range report.Prefixes {
		sum.Add(prefix.Amount)
	}
	if sum != report.Total || sum.Keys != count {
		t.Errorf("the parts add up to %+v, and the total is %+v", sum, report.Total)
	}
}

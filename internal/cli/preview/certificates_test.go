package preview_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
)

func TestRotations(t *testing.T) {
	const (
		newCA    = "certificates: {caIssuedAfter: '2026-01-09T02:04:00Z'}"
		cutOff   = "certificates: {caIssuedAfter: '2026-01-09T02:04:00Z', trustPreviousCA: false}"
		secondCA = "certificates: {caIssuedAfter: '2026-02-09T02:04:00Z'}"
		company  = "pods: {tls: {secretRef: {name: company-ca}}}"
	)
	var all []string
	for _, s := range []struct {
		title, old, next string
		issues, cutsOff  bool
	}{
		{"The first commit", planYAML(three, on36), planYAML(three, on36, newCA), true, false},
		{"The second commit", planYAML(three, on36, newCA), planYAML(three, on36, cutOff), false, true},
		{"The second commit in pods", planYAML(pods, three, on36, newCA), planYAML(pods, three, on36, cutOff), false, true},
		{"Naming another CA", planYAML(pods, three, on36), planYAML(company, three, on36), true, false},
		{"The end of a named CA's predecessor", planYAML(company, three, on36), planYAML(company, three, on36, "certificates: {trustPreviousCA: false}"), false, true},
		{"The next rotation", planYAML(pods, three, on36, cutOff), planYAML(pods, three, on36, secondCA), true, false},
		{"Both commits at once", planYAML(pods, three, on36), planYAML(pods, three, on36, cutOff), false, false},
		{"Before the last trust has ended", planYAML(pods, three, on36, newCA), planYAML(pods, three, on36, secondCA), false, false},
		{"A revert of the second commit", planYAML(pods, three, on36, cutOff), planYAML(pods, three, on36, newCA), false, false},
		{"The time is removed", planYAML(pods, three, on36, newCA), planYAML(pods, three, on36), false, false},
		{"In a new plan", "", planYAML(pods, lone, on36, cutOff), false, false},
		{"In the future", planYAML(three, on36), planYAML(three, on36, "certificates: {caIssuedAfter: '2999-01-09T02:04:00Z'}"), false, false},
	} {
		text := render.Text(compare(t, files{"old": s.old, "new": s.next}))
		all = append(all, "=== "+s.title+"\n"+text)
		if issues := strings.Contains(text, "issue every certificate"); issues != s.issues {
			t.Errorf("%s: whether a step issues certificates is %t", s.title, issues)
		}
		if cutsOff := strings.Contains(text, "this cuts off every client"); cutsOff != s.cutsOff {
			t.Errorf("%s: whether a note says who is cut off is %t", s.title, cutsOff)
		}
	}
	golden(t, "certificates.txt", strings.Join(all, "\n"))
}

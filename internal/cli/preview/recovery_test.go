package preview_test

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
)

const (
	bucket       = "snapshots: {url: 's3://backups/etcd', secretRef: {name: keys}}"
	fromSurvivor = "recovery: {clusterID: 5c1d0e7f3a9b2c44, from: Survivor}"
	fromNewest   = "recovery: {clusterID: 5c1d0e7f3a9b2c44, from: Backup}"
	backInTime   = "recovery: {clusterID: 5c1d0e7f3a9b2c44, from: Backup, time: '2027-01-09T02:04:00Z'}"
)

func TestOrders(t *testing.T) {
	var all []string
	for _, s := range []struct {
		title, old, next string
		givesUpWrites    bool
	}{
		{"From a survivor", planYAML(pods, three, on36, saturdays), planYAML(pods, three, on36, saturdays, fromSurvivor), true},
		{"A lone member, from its newest snapshot", planYAML(pods, lone, on36), planYAML(pods, lone, on36, fromNewest), true},
		{"A control plane goes back in time", planYAML(three, on36, bucket), planYAML(three, on36, bucket, backInTime), true},
		{"With an upgrade", planYAML(pods, lone, on36, bucket), planYAML(pods, lone, on37, bucket, backInTime), true},
		{"Repeated", planYAML(pods, lone, on36, fromSurvivor), planYAML(pods, lone, on36, strings.Replace(fromSurvivor, "}", ", attempt: 1}", 1)), true},
		{"Once Flux applies it", planYAML(pods, lone, on36), marked(skipped, planYAML(pods, lone, on36, fromSurvivor)), true},
		{"Removed", planYAML(three, on36, backInTime), planYAML(three, on36), false},
		{"Left in place during another change", planYAML(pods, lone, on36, fromSurvivor), planYAML(pods, lone, on36, fromSurvivor, "flags: {log-level: warn}"), false},
		{"Spelled in another way", planYAML(pods, lone, on36, backInTime), planYAML(pods, lone, on36, strings.Replace(backInTime, "02:04:00Z", "03:04:00+01:00", 1)), false},
		{"In a new plan", "", planYAML(pods, lone, on36, fromSurvivor), false},
		{"Suspended", planYAML(pods, three, on36), planYAML(pods, three, on36, fromSurvivor, "suspend: true"), false},
		{"A control plane with no quorum", planYAML(three, on36), planYAML(three, on36, fromSurvivor), false},
		{"An ID of digits", planYAML(pods, three, on36), planYAML(pods, three, on36, "recovery: {clusterID: 1234567890123456, from: Survivor}"), false},
		{"An ID that looks like an exponent", planYAML(pods, three, on36), planYAML(pods, three, on36, "recovery: {clusterID: 1234567890123e45, from: Survivor}"), false},
		{"An ID that looks octal", planYAML(pods, three, on36), planYAML(pods, three, on36, "recovery: {clusterID: 0123456701234567, from: Survivor}"), false},
	} {
		report := compare(t, files{"old": s.old, "new": s.next})
		all = append(all, "=== "+s.title+"\n"+render.Text(report))
		for format, marked := range map[string]bool{
			"text":     strings.Contains(render.Text(report), "gives up writes"),
			"Markdown": strings.Contains(render.Markdown(report), "gives up writes"),
			"JSON":     strings.Contains(render.JSON(report), `"givesUpWrites": true`),
		} {
			if marked != s.givesUpWrites {
				t.Errorf("%s: whether the %s says that writes are given up is %t", s.title, format, marked)
			}
		}
		if plan := report.Plans[0]; s.givesUpWrites && plan.Reason != v1.ReasonSuspended && (!plan.Outage() || plan.Verdict != preview.Change) {
			t.Errorf("%s: the verdict is %s, and whether there is an outage is %t", s.title, plan.Verdict, plan.Outage())
		}
	}
	golden(t, "recovery.txt", strings.Join(all, "\n"))
}

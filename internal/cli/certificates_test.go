package cli_test

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func TestStatusNamesTheCAs(t *testing.T) {
	c := startCluster(t)
	p := c.addPlan(t, allHealthy, func(p *plan) {
		p.Status.CA = &v1.CAStatus{CA: v1.CA{ID: "1111111111111111", IssuedAt: noon}, Previous: "2222222222222222"}
	})
	const want = "\nCA         1111111111111111, valid from 2027-01-09T12:00:00Z; the previous CA, 2222222222222222, is still trusted\n"
	if code, stdout, _ := c.behind(t, leading(p).answer).run(t, "status"); code != 0 || !strings.Contains(stdout, want) {
		t.Errorf("exit code %d, want the line %q\n%s", code, want, stdout)
	}
}

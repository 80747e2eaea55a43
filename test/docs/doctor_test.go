package docs

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/doctor"
)

func TestEveryCheckOfDoctorIsDocumented(t *testing.T) {
	page := string(read(t, "docs/guides/doctor.md"))
	for _, check := range doctor.Checks {
		if !strings.Contains(page, "| `"+string(check)+"` |") {
			t.Errorf("the page does not explain %s", check)
		}
	}
}

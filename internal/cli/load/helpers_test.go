package load_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
)

// clean has 12 lines, so what a test appends starts on line 13.
const clean = `apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: main
  namespace: etcdplan-system
spec:
  staticPods: {}
  scaling:
    members: 3
    strategy: HA
  upgrade:
    version: 3.6.17
`

// edited is the clean plan with pairs of old and new text.
func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }

func loadPlans(t *testing.T, path string, opts load.Options) (plans []load.Plan, messages []string) {
	t.Helper()
	plans, problems, err := load.Load(path, opts)
	if err != nil {
		t.Fatal(err)
	}
	return plans, rendered(problems)
}

func rendered(problems []load.Problem) (messages []string) {
	for _, problem := range problems {
		messages = append(messages, problem.Error())
	}
	return messages
}

func piped(text string, vars map[string]string) load.Options {
	return load.Options{Stdin: strings.NewReader(text), Vars: vars}
}

func onlyPlan(t *testing.T, path string, opts load.Options) *v1alpha1.EtcdLifecyclePlan {
	t.Helper()
	plans, messages := loadPlans(t, path, opts)
	if len(plans) != 1 || len(messages) > 0 {
		t.Fatalf("got %d plans and the problems %q, want one plan", len(plans), messages)
	}
	return plans[0].Object
}

type files map[string]string

// checkout writes the files to a new directory, and makes it the working one.
func checkout(t testing.TB, contents files) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range contents {
		if err := os.MkdirAll(filepath.Dir(name), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func read(t *testing.T, path string) load.Report {
	t.Helper()
	report, err := load.Read(path, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func unread(report load.Report) (messages []string) {
	for _, u := range report.Unread {
		messages = append(messages, u.Error())
	}
	return messages
}

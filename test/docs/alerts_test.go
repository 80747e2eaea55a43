package docs

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestEachAlertLinksToItsOwnSection(t *testing.T) {
	const page, repository = "docs/reference/alerts.md", "https://repository.invalid/"
	var object struct {
		Spec struct {
			Groups []struct {
				Rules []struct {
					Alert               string
					Labels, Annotations map[string]string
				}
			}
		}
	}
	must.Check(t, yaml.Unmarshal(read(t, "config/monitoring/rules.yaml"), &object))
	text := string(read(t, page))

	var alerts []string
	for _, group := range object.Spec.Groups {
		for _, rule := range group.Rules {
			alerts = append(alerts, rule.Alert)
			link, want := rule.Annotations["runbook_url"], page+"#"+anchorOf(rule.Alert)
			if link != repository+want || !resolves(os.DirFS(root), "README.md", want) {
				t.Errorf("%s links to %q; it must link to the section %s, which must exist", rule.Alert, link, want)
			}
			if start := "### " + rule.Alert + "\n\n" + rule.Labels["severity"] + ". "; !strings.Contains(strings.ToLower(text), strings.ToLower(start)) {
				t.Errorf("the section of %s does not begin with its severity, %s", rule.Alert, rule.Labels["severity"])
			}
		}
	}
	sections := captures(regexp.MustCompile(`(?m)^### (.+)$`), text)
	slices.Sort(sections)
	if slices.Sort(alerts); len(alerts) < 20 || !slices.Equal(sections, alerts) {
		t.Errorf("%s has sections for\n%v\nand the alerts are\n%v", page, sections, alerts)
	}
}

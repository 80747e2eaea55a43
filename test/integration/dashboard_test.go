package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

const alertsPanel = "Alerts"

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Panels []panel
}

type panel struct {
	Title           string
	Targets         []struct{ Expr, LegendFormat string }
	Transformations []struct {
		Options struct{ IndexByName map[string]int }
	}
}

// forAll fills a query's variables as Grafana does for the choice "All".
func (d dashboard) forAll(query string) string {
	values := []string{"$__rate_interval", "1m"}
	for _, variable := range d.Templating.List {
		values = append(values, "$"+variable.Name, variable.AllValue)
	}
	return strings.NewReplacer(values...).Replace(query)
}

func forPlan(name, query string) string {
	return strings.NewReplacer("$__rate_interval", "1m", "$namespace", "(other|test)", "$plan", name).Replace(query)
}

var (
	legendLabel = regexp.MustCompile(`{{(\w+)}}`)
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
)

func hasNumber(result model.Vector) bool {
	return slices.ContainsFunc(result, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) && !math.IsInf(float64(s.Value), 0) })
}

// An upgrade waits for its window, so that the panels for rollouts have something to show. For the alerts, a member hangs.
func TestEveryQueryOfTheDashboardHasAResult(t *testing.T) {
	text := must.Have(os.ReadFile(monitoringDir + "dashboard.json"))(t)
	var board dashboard
	must.Check(t, json.Unmarshal(text, &board))

	c := newEnv(t, func(o *rehearsal.SandboxOptions) { o.KeepWindows = true }).running(planned(3, v36, func(s *spec) {
		s.Snapshots = v1.Snapshots{URL: "s3://backups/etcd", SecretRef: &v1.SecretReference{Name: "bucket"}}
	}))
	leader, followers := c.roles()
	p := c.startPrometheus(leader)
	p.await("etcdplan_restore_test_passed == 1", hasNumber)
	c.edit(toVersion(v37), func(s *spec) {
		// The window opens on one day of the year, half a year from now.
		s.Windows = []v1.Window{{Schedule: fmt.Sprintf("0 0 1 %d *", time.Now().AddDate(0, 6, 0).Month()), Duration: metav1.Duration{Duration: time.Hour}}}
	})
	c.awaitReason(v1.ReasonOutsideWindow)

	panels, ran := map[string]panel{}, 0
	for _, one := range board.Panels {
		if panels[one.Title], ran = one, ran+len(one.Targets); one.Title != alertsPanel {
			p.expectResults(board, one)
		}
	}
	// A query in a collapsed row would otherwise escape the loop.
	expect(t, "the number of queries", ran, strings.Count(string(text), `"expr"`))

	var offered []string
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			var values []string
			parts := labelValues.FindStringSubmatch(board.forAll(variable.Query))
			p.get("label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}}, &values)
			offered = append(offered, values...)
		}
	}
	expect(t, "the variables' values", offered, []string{"test", "main"})

	query := func(title string, i int) string { return board.forAll(panels[title].Targets[i].Expr) }
	shows := func(query string, want float64) {
		t.Helper()
		p.await(query, func(result model.Vector) bool { return len(result) == 1 && float64(result[0].Value) == want })
	}
	progress := c.get().Status.Progress
	shows(query("Step", 0), float64(progress.Step))
	shows(query("Step", 1), float64(progress.Total))
	shows(query("A revert still works", 0), 1)
	shows(query("Failures that the quorum survives", 0), 1)
	shows(`count(up{job="etcd/test/main"})`, 3)
	shows(`count(up{job=~".*etcd.*"})`, 3)
	p.expectRulesToRun()

	c.signal(syscall.SIGSTOP, followers[1])
	defer c.signal(syscall.SIGCONT, followers[1])
	shows(query("Failures that the quorum survives", 0), 0)
	p.await(`ALERTS{alertname="EtcdNoSpareVote"}`, hasNumber)
	p.expectResults(board, panels[alertsPanel])
}

// expectResults waits until each query of a panel has a result, with the labels that the panel shows.
func (p *prometheusServer) expectResults(board dashboard, one panel) {
	p.t.Helper()
	for _, target := range one.Targets {
		result := p.await(board.forAll(target.Expr), hasNumber)
		p.t.Logf("%s: %v", one.Title, result)

		var shown []string
		for _, match := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
			shown = append(shown, match[1])
		}
		for _, transformation := range one.Transformations {
			shown = slices.AppendSeq(shown, maps.Keys(transformation.Options.IndexByName))
		}
		for _, label := range shown {
			has := slices.ContainsFunc(result, func(s *model.Sample) bool { return s.Metric[model.LabelName(label)] != "" })
			// An alert names either a plan or a node.
			if !has && (one.Title != alertsPanel || label != "node") {
				p.t.Errorf("the panel %q shows the label %s, which no series has", one.Title, label)
			}
		}

		if strings.Contains(target.Expr, "$plan") {
			p.await(forPlan("main", target.Expr), hasNumber)
			for _, sample := range p.query(forPlan("other", target.Expr)) {
				// The alerts about nodes belong to no plan.
				if one.Title != alertsPanel || sample.Metric["plan"] != "" {
					p.t.Errorf("the panel %q shows %v for another plan", one.Title, sample)
				}
			}
		} else if !strings.Contains(target.Expr, "etcdplan_agent_") {
			p.t.Errorf("the panel %q ignores the choice of plans", one.Title)
		}
	}
}

func (p *prometheusServer) expectRulesToRun() {
	p.t.Helper()
	var data struct {
		Groups []struct {
			Rules []struct{ Name, Health, LastError string }
		}
	}
	p.get("rules", nil, &data)
	expect(p.t, "the groups of rules", len(data.Groups), 3)
	for _, group := range data.Groups {
		for _, rule := range group.Rules {
			expect(p.t, "the health of "+rule.Name, rule.Health+rule.LastError, "ok")
		}
	}
}

func TestTheMonitorsSelectTheControllerAndTheAgents(t *testing.T) {
	var manager appsv1.Deployment
	var agents corev1.Service
	must.Check(t, yaml.Unmarshal(must.Have(os.ReadFile("../../config/manager/manager.yaml"))(t), &manager))
	must.Check(t, yaml.Unmarshal(must.Have(os.ReadFile("../../config/agent/service.yaml"))(t), &agents))
	monitors := must.Have(readMonitors())(t)
	for name, target := range map[string]struct {
		labels labels.Set
		port   string
	}{
		"etcdplan-manager": {manager.Spec.Template.Labels, manager.Spec.Template.Spec.Containers[0].Ports[0].Name},
		"etcdplan-agent":   {agents.Labels, agents.Spec.Ports[0].Name},
	} {
		for other, m := range monitors {
			expect(t, other+" selects "+name, labels.SelectorFromSet(m.Spec.Selector.MatchLabels).Matches(target.labels), other == name)
		}
		expect(t, "the port of "+name, monitors[name].endpoint().Port, target.port)
	}
}

package planner_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// TestTranscripts runs the stories in testdata; testdata/README.md lists their commands.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", runTranscript)
}

func runTranscript(t *testing.T, path string) {
	s := &story{}
	datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
		s.t = t
		s.out.Reset()
		s.do(strings.Fields(d.Cmd + " " + rawArgs(d)))
		for line := range strings.Lines(d.Input) {
			if !strings.HasPrefix(line, "#") {
				s.do(strings.Fields(line))
			}
		}
		return s.out.String()
	})
}

func rawArgs(d *datadriven.TestData) string {
	var words []string
	for _, arg := range d.CmdArgs {
		words = append(words, arg.String())
	}
	return strings.Join(words, " ")
}

type story struct {
	t       *testing.T
	out     strings.Builder
	spec    map[string]any
	request string
	cluster *model.Cluster
	backup  backup

	snapshotRequest string
}

func (s *story) do(words []string) {
	command, args := words[0], words[1:]
	switch command {
	case "cluster", "empty":
		*s = story{t: s.t, spec: map[string]any{
			"staticPods": map[string]any{},
			"scaling":    map[string]any{"members": int64(3)},
			"upgrade":    map[string]any{"version": "3.6.17"},
		}}
		s.edit(args[1:])
		hosts := s.number(strings.TrimPrefix(args[0], "hosts="))
		if s.cluster = model.Empty(hosts); command == "cluster" {
			s.cluster = model.Healthy(s.plan(), hosts)
		}
	case "plan":
		s.edit(args)
	case "request":
		s.request += "again"
	case "run":
		s.run(args)
	case "members":
		s.printMembers()
	case "conditions":
		for _, c := range s.cluster.Decide(s.plan()).Status.Conditions {
			s.printf("%s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message)
		}
	case "unhealthy":
		var noted []string
		for _, m := range s.cluster.Journal.Members {
			if m.UnhealthySince != nil {
				noted = append(noted, m.ID)
			}
		}
		s.printf("unhealthy in the journal: %v", noted)
	case "desired-state":
		s.printDesiredState()
	case "protection":
		s.printProtection()
	case "join-defaults":
		s.printf("%s: %+v", args[0], s.host(args[0]).Spec.Vacancy)
	case "instruction":
		s.printInstruction(s.host(args[0]))
	default:
		if !s.applyBackupCommand(command, args) && !s.applyUpkeepCommand(command, args) && !s.applyRecoveryCommand(command, args) && !s.applyCertificateCommand(command, args) {
			s.applyEvent(command, args)
		}
	}
}

// edit sets fields of the spec. A path without a value removes the field.
func (s *story) edit(assignments []string) {
	for _, assignment := range assignments {
		path, text, isSet := strings.Cut(assignment, "=")
		fields := strings.SplitN(path, ".", 3)
		if !isSet {
			unstructured.RemoveNestedField(s.spec, fields...)
			continue
		}
		var value any
		s.must(yaml.Unmarshal([]byte(text), &value))
		s.must(unstructured.SetNestedField(s.spec, value, fields...))
	}
}

func (s *story) plan() plan.Plan {
	object := &v1.EtcdLifecyclePlan{}
	s.must(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(map[string]any{"spec": s.spec}, object, true))
	object.Annotations = map[string]string{"reconcile.fluxcd.io/requestedAt": s.request, v1.SnapshotRequestAnnotation: s.snapshotRequest}
	return plan.Parse(object)
}

// run prints each step, and then how the plan stands. With "steps=N" it stops just after the
// Nth claim; with "waits" it also prints what the plan waited for on the way, and with "hashing" each
// comparison of data. It lets the time for load balancers pass, and that for a member to prove its recovery.
func (s *story) run(args []string) {
	limit, showWaits, lastWait := -1, false, ""
	for _, arg := range args {
		if n, found := strings.CutPrefix(arg, "steps="); found {
			limit = s.number(n)
		}
		showWaits = showWaits || arg == "waits"
	}

	passes, showHashing := 0, slices.Contains(args, "hashing")
	each := func(d cluster.Decision) bool {
		if passes++; passes > 500 {
			s.t.Fatalf("the planner does not come to rest:\n%s", s.out.String())
		}
		if showWaits && !d.Claimed && d.Journal.Step == nil && d.Reason == v1.ReasonProgressing && d.Message != lastWait {
			s.printf("  (%s)", d.Message)
		}
		lastWait = d.Message
		if showHashing {
			s.printHashings()
		}
		s.printEvents(d)
		if d.Claimed {
			limit--
		}
		s.runMachines()
		return limit != 0
	}
	s.cluster.Hashings = nil
	last := s.cluster.Run(s.plan(), each)
	for limit != 0 && s.letTimePass(last.Message) {
		last = s.cluster.Run(s.plan(), each)
	}
	if limit != 0 {
		s.printOutcome(last)
	}
}

// letTimePass reports whether the plan was waiting for load balancers, or for a member to prove its recovery.
func (s *story) letTimePass(message string) bool {
	var wait time.Duration
	switch {
	case strings.Contains(message, "load balancers have until"):
		wait = s.cluster.BalancersNeed(s.plan())
		s.printf("~ load balancers get %s", wait)
	case strings.Contains(message, "has just recovered"):
		wait = timeUntilSteady(s.cluster)
		s.printf("~ the member that has recovered stays healthy for %s", wait)
	default:
		return false
	}
	s.cluster.Now = s.cluster.Now.Add(wait)
	return true
}

// timeUntilSteady returns the longest time for which a voter that has failed must still stay healthy.
func timeUntilSteady(c *model.Cluster) (wait time.Duration) {
	for _, member := range c.Journal.Members {
		if lapse := member.Lapse; lapse != nil && lapse.RecoveredAt != nil {
			wait = max(wait, lapse.RecoveredAt.Add(plan.SteadyAfter).Sub(c.Now))
		}
	}
	return wait
}

func (s *story) printHashings() {
	for _, hashing := range s.cluster.Hashings {
		s.printf("  (hashing %d voters, inPages=%t)", len(hashing.ClientURLs), hashing.InPages)
	}
	s.cluster.Hashings = nil
}

func (s *story) printEvents(d cluster.Decision) {
	for _, event := range d.Events {
		s.printf("! %s: %s", event.Reason, event.Message)
	}
	if !d.Claimed {
		return
	}
	step := d.Journal.Step
	line := fmt.Sprintf("%-15s %-3s %-7s voters=%d tolerates=%d", step.Action, step.Member, step.Version, step.Voters, step.Tolerates)
	if step.Irreversible {
		line += " irreversible"
	}
	s.printf("%s  [%s]", line, step.Phase)
}

func (s *story) printOutcome(d cluster.Decision) {
	reason := d.Reason
	if d.Stalled() {
		reason = "Stalled " + reason
	}
	s.printf("=> %s: %s", reason, d.Message)

	var gates []string
	for _, gate := range d.Status.Gates {
		if gate.Open {
			gates = append(gates, string(gate.Name))
		} else {
			gates = append(gates, fmt.Sprintf("%s(%s)", gate.Name, gate.Reason))
		}
	}
	if next := d.Status.NextStep; next != nil {
		s.printf("   next: %s", strings.TrimSpace(fmt.Sprintf("%s %s", next.Action, next.Member)))
	}
	if !d.Ready() && len(gates) > 0 {
		s.printf("   gates: %s", strings.Join(gates, " "))
	}
	for _, warning := range d.Status.Warnings {
		s.printf("   warning: %s", warning)
	}
}

func (s *story) printMembers() {
	for _, m := range s.cluster.Decide(s.plan()).Status.Members {
		note := m.Message
		if m.Leader {
			note = "leader"
		}
		s.printf("%s", strings.TrimSpace(fmt.Sprintf("%s %s %s %s", m.Name, m.ID, m.Version, note)))
	}
}

func (s *story) printInstruction(host *model.Host) {
	in := host.Spec.Instruction
	line := fmt.Sprintf("%s: #%d %s", host.Name, in.Sequence, in.Task)
	if in.Config != nil {
		var peers []string
		for _, peer := range in.Peers {
			peers = append(peers, peer.ID)
		}
		line += fmt.Sprintf(" cluster=%s member=%s from=%s to=%s peers=%v requiredVoters=%d",
			in.ClusterID, in.MemberID, in.FromRevision, in.Config.Revision, peers, in.RequiredVoters)
		if in.Config.Image != "" || len(in.Config.Flags) > 0 {
			line += fmt.Sprintf(" image=%s flags=%v", in.Config.Image, in.Config.Flags)
		}
	}
	if len(in.Endpoints) > 0 {
		line += fmt.Sprintf(" endpoints=%v", in.Endpoints)
	}
	if len(in.OtherAPIServers) > 0 {
		line += fmt.Sprintf(" otherAPIServers=%v", in.OtherAPIServers)
	}
	if len(in.RelayTo) > 0 {
		line += fmt.Sprintf(" relayTo=%v", in.RelayTo)
	}
	if in.StopAPIServer {
		line += " stopAPIServer"
	}
	if in.FallBack {
		line += " fallbackAfter=" + in.Timeout.Duration.String()
	}
	s.printf("%s", line)
}

func (s *story) printDesiredState() {
	desired := s.cluster.DesiredState
	line := fmt.Sprintf("cordoned=%q", desired.Cordoned)
	if running := desired.Kubeadm; running != nil {
		line += fmt.Sprintf(" running=%s flags=%v apiServerEndpoints=%v", running.Image, running.Flags, running.APIServerEndpoints)
	}
	var released []string
	for _, host := range s.cluster.Hosts {
		if host.Spec.Released {
			released = append(released, host.Name)
		}
	}
	s.printf("%s released=%v", line, released)
}

func (s *story) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func (s *story) number(text string) int {
	n, err := strconv.Atoi(text)
	s.must(err)
	return n
}

func (s *story) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

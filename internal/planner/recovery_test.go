package planner_test

import (
	"fmt"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// applyRecoveryCommand plays a command about recoveries, and reports whether the command was one.
func (s *story) applyRecoveryCommand(command string, args []string) bool {
	switch c := s.cluster; command {
	case "lose-node":
		for _, host := range s.hosts(args) {
			host.Hung, host.NodeLost = true, true
		}
	case "cut-off":
		for _, host := range s.hosts(args) {
			host.Unreachable, host.NodeLost = true, true
		}
	case "delete-pods-node":
		for _, host := range s.hosts(args) {
			host.Killed, host.Actual.Pod.NodeGone = true, true
		}
	case "late":
		for _, host := range s.hosts(args) {
			host.Late = true
		}
	case "recover-by-command":
		c.RecoverByCommand(s.host(args[0]), c.LogOf(s.host(args[0])))
	case "run-to":
		s.runToStage(v1.RecoveryStage(args[0]))
	case "hosts":
		s.printHosts()
	case "backup-location":
		s.printf("%s: %q", args[0], s.host(args[0]).Spec.BackupLocation)
	default:
		return false
	}
	return true
}

// runToStage stops once the journal has a stage of the step Recover, and the EtcdMembers have their specs. No runner has seen those.
func (s *story) runToStage(stage v1.RecoveryStage) {
	for range 20 {
		s.cluster.React()
		d := s.cluster.Decide(s.plan())
		s.printEvents(d)
		if claim := d.Journal.Step; claim != nil && claim.Recovery != nil && claim.Recovery.Stage == stage {
			s.cluster.Journal = d.Journal
			for _, host := range s.cluster.Hosts {
				host.Spec = d.Members[host.Name]
			}
			return
		}
		s.cluster.Apply(d)
	}
	s.t.Fatalf("the recovery did not reach the stage %s", stage)
}

func (s *story) printHosts() {
	var hosts []string
	for _, host := range s.cluster.Hosts {
		if actual := host.Actual; actual.Config != nil {
			hosts = append(hosts, fmt.Sprintf("%s=%s", host.Name, actual.ClusterID))
			if host.Spec.Fence != nil {
				hosts[len(hosts)-1] += "(fenced)"
			}
		}
	}
	s.printf("%s; recoveries=%d kept=%v", strings.Join(hosts, " "), len(s.cluster.Recoveries), s.cluster.KeptMembers)
}

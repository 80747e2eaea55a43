package planner_test

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// applyUpkeepCommand plays a command about the database's size, and reports whether the command was one.
func (s *story) applyUpkeepCommand(command string, args []string) bool {
	c := s.cluster
	bytes := func() int64 { return int64(s.number(args[0])) << 20 }
	switch command {
	case "fill":
		c.Fill(bytes())
	case "churn":
		c.Churn(bytes())
	case "delete-keys":
		c.DeleteKeys(bytes())
	case "drop-history":
		c.CompactTo(c.Revision)
	case "agent-cures":
		c.CompactTo(c.Revision)
		for _, host := range c.Hosts {
			host.FreePages = 0
		}
		now := metav1.NewTime(c.Now)
		c.Alarms, s.host(args[0]).Actual.Cure = nil, &v1.CureReport{BeganAt: now, EndedAt: now, Summary: "it compacted and defragmented"}
	case "forget-members":
		for _, host := range c.Hosts {
			host.Spec = v1.EtcdMemberSpec{}
		}
	case "sizes":
		var files []string
		for _, host := range c.Hosts {
			if c.MemberOn(host) != nil {
				files = append(files, fmt.Sprintf("%s=%d", host.Name, c.FileSize(host)>>20))
			}
		}
		s.printf("MiB: keys=%d history=%d %s", c.DBSize>>20, (c.BytesInUse()-c.DBSize)>>20, strings.Join(files, " "))
	case "flags":
		for _, host := range c.Hosts {
			if config := host.Actual.Config; config != nil {
				s.printf("%s %v", host.Name, config.Flags)
			}
		}
	case "no-cure":
		var names []string
		for _, host := range c.Hosts {
			if host.Spec.NoCure {
				names = append(names, host.Name)
			}
		}
		s.printf("noCure=%v", names)
	case "ready":
		s.printReadiness()
	default:
		return false
	}
	return true
}

// printReadiness runs the planner with restarts that take time, and prints each new Ready condition.
func (s *story) printReadiness() {
	c, last := s.cluster, ""
	c.StartTime = 2 * time.Second
	for range 30 {
		c.Run(s.plan(), func(d cluster.Decision) bool {
			if s.printEvents(d); d.Message != last {
				s.printf("  (%s: %s)", d.Reason, d.Message)
			}
			last = d.Message
			return true
		})
		c.Now = c.Now.Add(time.Second)
	}
	c.StartTime = 0
}

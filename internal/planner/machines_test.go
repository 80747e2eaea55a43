package planner_test

import (
	"fmt"
	"strings"
)

func (s *story) runMachines() {
	for _, event := range s.cluster.RunMachines() {
		s.printf("~ %s", event)
	}
}

func (s *story) printProtection() {
	c := s.cluster
	c.React()
	var guards, holds []string
	for _, h := range c.Hosts {
		if h.Node.GuardReady {
			guards = append(guards, h.Name)
		} else if h.Node.Guarded {
			guards = append(guards, h.Name+"(unready)")
		}
	}
	for _, machine := range c.Machines {
		if machine.Hooks.PreDrain {
			holds = append(holds, machine.Host)
		} else if machine.Hooks.PreTerminate {
			holds = append(holds, machine.Host+"(may-drain)")
		}
	}
	line := fmt.Sprintf("minAvailable=%d guards=%v", c.MinAvailable, guards)
	if len(c.Machines) > 0 {
		line += fmt.Sprintf(" held=%v", holds)
	}
	if len(c.DesiredState.AvoidNodes) > 0 {
		line += " avoid=" + strings.Join(c.DesiredState.AvoidNodes, ",")
	}
	s.printf("%s", line)
}

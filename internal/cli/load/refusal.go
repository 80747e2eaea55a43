package load

import (
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// refusedField starts each sentence of a refusal.
var refusedField = regexp.MustCompile(`(?:^|\. )((?:spec|metadata)\.(\w+)[^\s:]*): `)

// checkRefusals asks the planner about the plan, on a cluster that does not exist yet. The
// planner names the faults of one section at a time, so that section is dropped, and it is asked again.
func (c *check) checkRefusals() {
	for {
		plan, err := c.decode()
		if err != nil {
			return
		}
		cluster := model.Empty(0)
		cluster.CanCreate = plan.Spec.StaticPods == nil
		decision := cluster.Decide(planner.NewPlan(plan))
		if !decision.Stalled() {
			return
		}
		section := c.reportRefusal(decision.Message)
		if c.document.get("spec", section) == nil {
			return
		}
		c.document.get("spec").remove(section)
	}
}

// reportRefusal returns the field of the spec that the refusal is about.
func (c *check) reportRefusal(message string) (section string) {
	starts := refusedField.FindAllStringSubmatchIndex(message, -1)
	for i, at := range starts {
		end := len(message)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		if f, written := c.fieldAsWritten(message[at[2]:at[3]]); written {
			c.report(f.node, f.path, "%s", message[at[1]:end])
		}
	}
	// A field that is not written is the echo of another problem, if there is one.
	if len(c.problems) == 0 {
		c.report(c.document, "", "the controller would refuse it: %s", message)
	}
	if len(starts) == 0 {
		return ""
	}
	return message[starts[0][4]:starts[0][5]]
}

// fieldAsWritten also finds a flag by its name, when its key has dashes in front.
func (c *check) fieldAsWritten(path string) (knownField, bool) {
	const flags = "spec.flags"
	if name, isFlag := strings.CutPrefix(path, flags+"."); isFlag && c.fields[flags].node != nil {
		for _, flag := range c.fields[flags].node.children {
			if strings.TrimLeft(flag.key, "-") == name {
				path = fieldPath(flags, flag.key)
			}
		}
	}
	f, written := c.fields[path]
	return f, written
}

package load

import (
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/plan"
)

// checkRejections reports the fields for which the controller would reject the plan.
func (c *check) checkRejections() {
	object, err := c.decode()
	if err != nil {
		return
	}
	errs := plan.Parse(object).Validate(time.Now())
	for _, err := range errs {
		if f, written := c.fieldAsWritten(err.Field); written {
			c.report(f.node, f.path, "%s", err.Detail)
		}
	}
	// An error in a field that is not written follows from another problem, if there is one.
	if len(errs) > 0 && len(c.problems) == 0 {
		c.report(c.document, "", "the controller would reject it: %s", plan.Describe(errs))
	}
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

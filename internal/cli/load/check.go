package load

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitops"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// check validates one document.
//
// The API server stops at the first kind of error. To find every error in one run, check corrects each reported typo whose meaning is
// obvious, and continues. A plan with a problem never leaves the package, so no caller sees a correction.
type check struct {
	document *node
	rules    *rules
	fields   map[string]knownField

	problems []Problem
	// settled holds the paths that already have an error. Further errors at those paths would only repeat it.
	settled map[string]bool
}

// checkResult is the outcome for one document. Its plan is defaulted, and is usable only if there are no problems.
type checkResult struct {
	plan               *v1alpha1.EtcdLifecyclePlan
	problems, warnings []Problem
	// unsure lists the variables that an unreadable source may set. unset is true if a variable has no value at all.
	unsure []string
	unset  bool
}

func (l loader) document(document *node, u *gitops.Unit) (v checkResult) {
	if problems := oversize(document); problems != nil {
		return checkResult{problems: problems}
	}
	c := check{document: document, rules: l.rules, fields: map[string]knownField{}, settled: map[string]bool{}}
	c.problems = document.dropRepeatedKeys()
	if slices.ContainsFunc(c.problems, func(p Problem) bool { return p.Field == "kind" }) {
		return checkResult{problems: c.problems} // two documents have run together, and their fields are mixed
	}
	dropServerFields(document)
	if len(u.Vars.Unknown) > 0 {
		unsure := u.Vars.Unsure(document.json())
		defer func() {
			v.unsure, v.unset = unsure, slices.ContainsFunc(v.problems, func(p Problem) bool { return strings.HasPrefix(p.Message, hasNoValue) })
		}()
	}
	variables{u.Vars}.substitute(document)
	if problems := oversize(document); problems != nil {
		return checkResult{problems: problems}
	}
	addMetadata(document, u)
	document.walk("", func(path string, n *node) {
		if n.fault != "" {
			c.report(n, path, "%s", n.fault)
		}
	})
	if !c.checkKind() {
		return checkResult{problems: c.problems}
	}

	c.checkFields(knownField{node: document, schema: l.rules.structure})
	c.checkMetadata()
	c.checkSchema()
	c.checkFlags()
	plan, err := c.decode()
	if err != nil {
		if len(c.problems) == 0 {
			c.report(document, "", "the controller could not read this plan (%v); correct that value", err)
		}
		return checkResult{problems: c.problems}
	}
	if !l.withControllerChecks {
		return checkResult{plan: plan, problems: c.problems}
	}
	c.checkRejections()
	return checkResult{plan: plan, problems: c.problems, warnings: c.warnings(plan)}
}

// decode converts the document to a plan. It leaves out the invalid values, so that the rest can still be checked.
func (c *check) decode() (*v1alpha1.EtcdLifecyclePlan, error) {
	for path := range c.settled {
		if f, found := c.fields[path]; found && f.node != c.document {
			f.node.clear()
		}
	}
	plan := &v1alpha1.EtcdLifecyclePlan{}
	return plan, convert(c.rules.defaulted(c.document), plan)
}

func (c *check) report(at *node, path, format string, args ...any) {
	if !c.settled[path] {
		c.settled[path] = true
		c.problems = append(c.problems, at.problem(abridge(path), withoutSecretValue(at, path, fmt.Sprintf(format, args...))))
	}
}

// checkSchema runs the CRD's OpenAPI schema, then its CEL rules.
func (c *check) checkSchema() {
	object := c.rules.defaulted(c.document)
	errs := validation.ValidateCustomResource(nil, object, c.rules.openAPI)
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, c.rules.structure, object.(map[string]any))...)

	// A string's CEL rule gives the better message: 3.10 needs a third part, not quotes. So the schema's error is reported last.
	var unlessRuleFails []func()
	for _, err := range errs {
		f := c.fieldOf(err)
		message := explainSchemaError(f, err)
		report := func() { c.report(f.node, f.path, "%s", message) }
		if f.isText() && err.Type != field.ErrorTypeNotSupported {
			unlessRuleFails = append(unlessRuleFails, report)
		} else {
			report()
		}
	}
	for _, err := range errs {
		c.fieldOf(err).correct()
	}

	errs, _ = c.rules.cel.Validate(context.Background(), nil, c.rules.structure,
		c.rules.defaulted(c.document), nil, celconfig.RuntimeCELCostBudget)
	for _, err := range errs {
		// A rule cannot run on a value that is missing or mistyped, which has its own message.
		if strings.Contains(err.Detail, "evaluating rule") || strings.Contains(err.Detail, "call arguments did not match") {
			unlessRuleFails = append(unlessRuleFails, func() {
				if len(c.problems) == 0 {
					c.reportRule(err)
				}
			})
			continue
		}
		c.reportRule(err)
	}
	for _, report := range unlessRuleFails {
		report()
	}
}

func (c *check) reportRule(err *field.Error) {
	f := c.fieldOf(err)
	for _, child := range f.node.children {
		if child.isNull() && strings.Contains(err.Detail, "`"+child.key+": {}`") {
			c.report(child, fieldPath(f.path, child.key), "is empty, so the API server drops it; write `%s: {}`", child.key)
			return
		}
	}
	// A rule on the whole document can only name its field in the message.
	if name, rest, _ := strings.Cut(err.Detail, " "); f.node == c.document && c.fields[name].node != nil {
		c.report(c.fields[name].node, name, "%s", rest)
		return
	}
	if f.node.shape != scalar {
		// Several rules may fail for one mapping, and each of them is a separate error.
		c.problems = append(c.problems, f.node.problem(f.path, err.Detail))
		return
	}
	message := err.Detail
	if !strings.Contains(message, ", not ") {
		message += " (found " + f.node.describe() + ")"
	}
	c.report(f.node, f.path, "%s", message)
}

// checkFlags checks the flags as they were typed, because the API server would silently drop a flag without a value.
func (c *check) checkFlags() {
	flags := c.document.get("spec", "flags")
	if flags == nil || flags.shape != mapping {
		return
	}
	declared := map[string]apiextensionsv1.JSON{}
	for _, flag := range flags.children {
		declared[flag.key] = apiextensionsv1.JSON{Raw: []byte(flag.json())}
	}
	// Rounding is reported first, because any other message would quote the rounded number.
	for _, flag := range flags.children {
		if flag.losesDigits() {
			c.report(flag, fieldPath("spec.flags", flag.key), "the API server would round %s; %s", flag.describe(), quotingFix(flag))
		}
	}
	_, problems := etcdflags.Parse(declared)
	for _, problem := range problems {
		key := problem.BadValue.(string)
		c.report(flags.get(key), fieldPath("spec.flags", key), "%s", problem.Detail)
	}
}

func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

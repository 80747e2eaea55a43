package step

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/window"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const apiDir = "../../../api/v1alpha1"

// stateWithWindow has a maintenance window, because Evaluate leaves the Window gate out for a plan that has none.
var stateWithWindow = &state.State{Plan: plan.Plan{Windows: make(window.Windows, 1)}}

var adopts = []v1.Action{v1.ActionAdopt}

func TestGateLeftOutOfARowIsClosed(t *testing.T) {
	for i, name := range gateOrder {
		others := slices.Delete(slices.Clone(gateOrder), i, i+1)
		for form, intent := range map[string]*Intent{
			"left out":    {actions: adopts, skips: others},
			"a nil check": {actions: adopts, skips: others, checks: checks{name: nil}},
		} {
			statuses, result := Step{Intent: intent, Action: adopt{}}.Evaluate(stateWithWindow)
			if result.Reason != v1.ReasonHalted || !result.IsClosed() || len(statuses) != 1 || statuses[0].Name != name || statuses[0].Open {
				t.Errorf("with %s %s, the result is %+v, and the gates are %+v", name, form, result, statuses)
			}
		}
	}
}

func TestEachRowChecksOrSkipsEachGate(t *testing.T) {
	want := slices.Sorted(slices.Values(gateOrder))
	for _, intent := range Intents {
		mentioned := slices.Clone(intent.skips)
		for name, check := range intent.checks {
			if mentioned = append(mentioned, name); check == nil {
				t.Errorf("%s has a nil check for %s", intent, name)
			}
		}
		if slices.Sort(mentioned); !slices.Equal(mentioned, want) {
			t.Errorf("%s checks or skips %v, want each of %v once", intent, mentioned, want)
		}
	}
}

// unlistedAction is complete, but ActionOf does not know it.
type unlistedAction struct{ adopt }

func (unlistedAction) Name() v1.Action { return "Teleport" }

// vagueAction has a name that ActionOf knows, but states no disruption.
type vagueAction struct{ adopt }

func (vagueAction) Disruption() Disruption { return 0 }

func TestIncompleteStepIsClosed(t *testing.T) {
	ungated := &Intent{actions: []v1.Action{v1.ActionAdopt, v1.ActionRestart, "Teleport"}, skips: gateOrder}
	if _, result := (Step{Intent: ungated, Action: adopt{}}).Evaluate(stateWithWindow); !result.IsOpen() {
		t.Fatalf("a complete step that skips every gate is not open: %+v", result)
	}
	for name, st := range map[string]Step{
		"nothing":                     {},
		"no intent":                   {Action: adopt{}},
		"an empty intent":             {Intent: &Intent{}, Action: adopt{}},
		"no action":                   {Intent: ungated},
		"an unregistered action":      {Intent: ungated, Action: unlistedAction{}},
		"an action of another intent": {Intent: ungated, Action: disarmAlarm{}},
		"no member to stop":           {Intent: ungated, Action: restart{}},
		"no disruption":               {Intent: ungated, Action: vagueAction{}},
	} {
		if _, result := st.Evaluate(stateWithWindow); !result.IsClosed() || result.Reason != v1.ReasonHalted {
			t.Errorf("a step with %s has the result %+v", name, result)
		}
	}
}

func TestZeroResultIsClosed(t *testing.T) {
	forgetful := func(*state.State, Step) gate.Result { return gate.Result{} }
	open := func(*state.State, Step) gate.Result { return gate.Open() }
	for form, check := range map[string]Check{
		"alone":             forgetful,
		"in all":            all(open, forgetful, open),
		"in inOrder":        inOrder(open, forgetful, open),
		"in unlessDegraded": unlessDegraded(forgetful),
	} {
		for i, name := range gateOrder {
			intent := &Intent{actions: adopts, checks: checks{name: check}, skips: slices.Delete(slices.Clone(gateOrder), i, i+1)}
			if _, result := (Step{Intent: intent, Action: adopt{}}).Evaluate(stateWithWindow); !result.IsClosed() {
				t.Errorf("the zero result %s does not close %s", form, name)
			}
		}
	}
}

func TestEachIntentIsListed(t *testing.T) {
	var declared, listed []string
	for _, spec := range valueSpecs(t, ".") {
		for i, value := range spec.Values {
			if pointer, ok := value.(*ast.UnaryExpr); ok {
				value = pointer.X
			}
			if literal, ok := value.(*ast.CompositeLit); ok && isIdent(literal.Type, "Intent") {
				declared = append(declared, spec.Names[i].Name)
			}
		}
	}
	for _, intent := range Intents {
		listed = append(listed, intent.name)
	}
	slices.Sort(declared)
	if slices.Sort(listed); !slices.Equal(declared, listed) {
		t.Errorf("the package declares the intents\n%v, but the names in Intents are\n%v", declared, listed)
	}
}

func TestEachGateOfTheAPIIsEvaluated(t *testing.T) {
	if declared, evaluated := apiConstants[v1.Gate](t, "Gate"), slices.Sorted(slices.Values(gateOrder)); !slices.Equal(declared, evaluated) {
		t.Errorf("the API has the gates %v, but gateOrder has %v", declared, evaluated)
	}
}

func TestEachActionOfTheAPIHasCode(t *testing.T) {
	for _, name := range apiConstants[v1.Action](t, "Action") {
		// A claim with no host may stand for a step on the whole cluster, which has its own code.
		for _, host := range []string{"m1", ""} {
			if action := ActionOf(&v1.Claim{Step: v1.Step{Action: name}, Host: host}); action.Disruption() == 0 || action.Name() != name {
				t.Errorf("for %s on the host %q, ActionOf returns %T", name, host, action)
			}
		}
	}
}

// apiConstants returns the values of the API's constants of one string type, sorted.
func apiConstants[T ~string](t *testing.T, typeName string) (values []T) {
	for _, spec := range valueSpecs(t, apiDir) {
		if !isIdent(spec.Type, typeName) {
			continue
		}
		for _, value := range spec.Values {
			text, err := strconv.Unquote(value.(*ast.BasicLit).Value)
			if err != nil {
				t.Fatal(err)
			}
			values = append(values, T(text))
		}
	}
	if len(values) == 0 {
		t.Fatalf("%s has no constant of the type %s", apiDir, typeName)
	}
	slices.Sort(values)
	return values
}

// valueSpecs returns the package-level constants and variables in a directory, apart from those of tests.
func valueSpecs(t *testing.T, dir string) (specs []*ast.ValueSpec) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if spec, ok := node.(*ast.ValueSpec); ok {
				specs = append(specs, spec)
			}
			_, isFunction := node.(*ast.FuncDecl)
			return !isFunction
		})
	}
	return specs
}

func isIdent(expr ast.Expr, name string) bool {
	ident, ok := expr.(*ast.Ident)
	return ok && ident.Name == name
}

package load_test

import (
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestVariablesAreFilled(t *testing.T) {
	want := onlyPlan(t, "-", piped(clean, nil))
	for _, tc := range []struct {
		name, text string
		vars       map[string]string
	}{
		{"whole value", edited("3.6.17", "${V}"), map[string]string{"V": "3.6.17\n"}},
		{"part of a value", edited("3.6.17", "3.6.${PATCH}"), map[string]string{"PATCH": "17"}},
		{"quotes are dropped", edited("members: 3", `members: "${N}"`), map[string]string{"N": "3"}},
		{"default", edited("members: 3", "members: ${N:=3}"), nil},
		{"key", edited("staticPods", "${RUNTIME}"), map[string]string{"RUNTIME": "staticPods"}},
		{"mapping", edited("staticPods: {}", "staticPods: ${EMPTY}"), map[string]string{"EMPTY": "{}"}},
		{"comment", edited("3.6.17", "3.6.17 # was ${V}"), nil},
	} {
		t.Run(tc.name, func(t *testing.T) { must.Equal(t, onlyPlan(t, "-", piped(tc.text, tc.vars)), want) })
	}
}

func TestVariablesInText(t *testing.T) {
	vars := map[string]string{"A": "1", "quote": `"`, "NESTED": "${A}"}
	for annotations, want := range map[string]string{
		"note: $A {version}":           "$A {version}",
		"note: $${A}":                  "${A}",
		"note: ${quote}${A}${quote}":   "1",
		"note: ${NESTED}":              "${A}",
		"note: |\n      a\n      ${A}": "a\n1\n",
		"note: ${UNSET}\n    kustomize.toolkit.fluxcd.io/substitute: disabled": "${UNSET}",
	} {
		plan := onlyPlan(t, "-", piped(edited("spec:", "  annotations:\n    "+annotations+"\nspec:"), vars))
		must.Equal(t, plan.Annotations["note"], want)
	}
}

func TestFaultsInVariables(t *testing.T) {
	vars := map[string]string{"MINOR": "3.10", "ID": "123", "BROKEN": "[a"}
	for text, want := range map[string]string{
		edited("members: 3", "members: ${N}"): "-:9: spec.scaling.members: has no value for ${N}; pass --var N=VALUE",
		edited("main", "${NAME}"):             "-:4: metadata.name: has no value for ${NAME}; pass --var NAME=VALUE",
		edited("3.6.17", "3.${A}.${B}"):       "-:12: spec.upgrade.version: has no value for ${A}; pass --var A=VALUE",
		edited("3.6.17", `"${MINOR}"`):        "-:12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 (found 3.10)",
		edited("3.6.17", "${BROKEN}"):         "-:12: spec.upgrade.version: is not valid YAML once its variables are filled in; put quotes inside the variable's value",
		edited("3.6.17", "${V"):               "-:12: spec.upgrade.version: has a malformed variable (missing closing brace); write ${NAME}, or $${ for a literal ${",
		clean + `  replacement: {members: ["${ID}"]}`: "-:13: spec.replacement.members[0]: must be a string, but YAML reads 123 as a number; " +
			"Flux drops the quotes around a variable, so put them inside its value",
	} {
		_, messages := loadPlans(t, "-", piped(text, vars))
		must.Equal(t, messages, []string{want})
	}
}

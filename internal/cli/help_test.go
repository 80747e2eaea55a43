package cli_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli"
)

// Every example must have valid flags. The commands that read plans must name plans in this
// repository, and each path that rehearse is given must hold exactly one plan.
func TestTheHelpExamplesFitThisRepository(t *testing.T) {
	t.Chdir("../..")
	run := func(args ...string) string {
		t.Helper()
		var out strings.Builder
		if code := cli.Run(t.Context(), args, nil, &out, &out); code != 0 {
			t.Errorf("etcdplan %v: exit code %d\n%s", args, code, &out)
		}
		return out.String()
	}
	for command, readsPlans := range map[string]bool{
		"validate": true, "diff": true, "rehearse": true,
		"status": false, "doctor": false, "report": false, "usage": false, "import": false, "suspend": false, "resume": false, "replace": false, "restore": false, "recover": false,
		"backup now": false, "backup list": false, "backup export": false, "backup test": false, "renew-certificates": false,
	} {
		_, examples, _ := strings.Cut(run(append(strings.Fields(command), "--help")...), "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\nFlags:\n")
		if !strings.Contains(examples, "etcdplan "+command) {
			t.Errorf("%s has no example", command)
		}
		for line := range strings.Lines(examples) {
			_, args, isCommand := strings.Cut(line, " etcdplan "+command)
			if !isCommand {
				continue
			}
			run(strings.Fields(command + " " + args + " --help")...)
			paths := 0
			for word := range strings.FieldsSeq(line) {
				if !strings.HasPrefix(word, "plans") {
					continue
				}
				paths++
				if out := run("validate", word); command == "rehearse" && !strings.Contains("\n"+out, "\n1 valid plan,") {
					t.Errorf("%s cannot be a stage of a rehearsal:\n%s", word, out)
				}
			}
			if readsPlans && paths == 0 && !strings.Contains(args, "--tour") {
				t.Errorf("this example names nothing in plans/: %s", line)
			}
		}
	}
}

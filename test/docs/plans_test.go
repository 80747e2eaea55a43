package docs

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
)

var (
	// showsPlan matches a plan, even if its group or its kind is misspelt. It does not match a reference to the kind inside
	// another object.
	showsPlan = regexp.MustCompile(`(?m)^(apiVersion: *"?etcdplan\.|kind: *"?EtcdLifecyclePlan\b)|^\{.*etcdplan\.dev/`)
	fence     = regexp.MustCompile("(?ms)^( *)```(\\w*)[^\n]*\n(.*?)^ *```")
	heredoc   = regexp.MustCompile(`(?ms)<<-? *['"]?EOF['"]?[^\n]*\n(.*?)^EOF$`)
)

// files lists the repository's files that have one of the extensions. It leaves out fixtures, which may be invalid on
// purpose.
func files(t *testing.T, extensions ...string) []string {
	t.Helper()
	var found []string
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || name == ".git" || name == "bin"):
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains(extensions, path.Ext(name)):
			found = append(found, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func expectValid(t *testing.T, name, source, stdin string) []load.Plan {
	t.Helper()
	plans, problems, err := load.Load(source, load.Options{Stdin: strings.NewReader(stdin)})
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
	for _, problem := range problems {
		t.Errorf("%s: %v", name, problem)
	}
	return plans
}

// A copy of the whole tree is loaded, so that a patch is judged as part of its overlay.
func TestEveryPlanFileIsValid(t *testing.T) {
	manifests, tree := files(t, ".yaml", ".yml", ".json"), t.TempDir()
	for _, name := range manifests {
		copied := filepath.Join(tree, name)
		if err := os.MkdirAll(filepath.Dir(copied), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(copied, read(t, name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(tree)

	var sources []string
	for _, plan := range expectValid(t, "the repository", ".", "") {
		sources = append(sources, plan.Source)
	}
	for _, known := range []string{"plans/production", "plans/single-node.yaml", "examples/tour/1-create.yaml"} {
		if !slices.Contains(sources, known) {
			t.Errorf("the search missed %s, and found %v", known, sources)
		}
	}
}

// plansIn returns the code blocks, and the here-documents in them, that show a plan.
func plansIn(page string) []string {
	var plans []string
	for _, block := range fence.FindAllStringSubmatch(page, -1) {
		indent, language, code := block[1], block[2], block[3]
		code = strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:]
		documents := []string{code}
		if language == "sh" || language == "console" {
			documents = nil
			for _, inner := range heredoc.FindAllStringSubmatch(code, -1) {
				documents = append(documents, inner[1])
			}
		}
		for _, document := range documents {
			if showsPlan.MatchString(document) || (language == "json" && strings.Contains(document, `"etcdplan.dev/v`)) {
				plans = append(plans, document)
			}
		}
	}
	return plans
}

func TestEveryPlanInMarkdownIsValid(t *testing.T) {
	var pages []string
	for _, page := range files(t, ".md") {
		for _, plan := range plansIn(string(read(t, page))) {
			expectValid(t, page, "-", plan)
			pages = append(pages, page)
		}
	}
	if !slices.Contains(pages, "docs/reference/plan.md") {
		t.Errorf("the search missed docs/reference/plan.md, and found %v", pages)
	}
}

func TestPlansAreFoundInMarkdown(t *testing.T) {
	const plan = "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\n"
	const misspelt = "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdPlan\n"
	for page, want := range map[string][]string{
		"```yaml\n" + plan + "```\ntext\n```\n" + misspelt + "```\n":                                      {plan, misspelt},
		"1. Step\n   ```yaml\n   apiVersion: etcdplan.dev/v1alpha1\n   kind: EtcdLifecyclePlan\n   ```":   {plan},
		"```sh\nkubectl apply -f - <<'EOF'\n" + plan + "EOF\n```":                                         {plan},
		"```yaml\nhealthCheckExprs:\n- apiVersion: etcdplan.dev/v1alpha1\n  kind: EtcdLifecyclePlan\n```": nil,
	} {
		if got := plansIn(page); !slices.Equal(got, want) {
			t.Errorf("in %q: got %q, want %q", page, got, want)
		}
	}
}

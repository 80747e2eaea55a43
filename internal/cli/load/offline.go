package load

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// remote matches every reference that kustomize would download, or hand to git.
var remote = regexp.MustCompile(`(?i)^(git::|https?:|[a-z][a-z0-9+.-]*://|github\.com[/:]|[a-z][a-z0-9-]*@[^/:]*[/:])`)

// withoutCredentials removes the user and the query from a URL, so that no token reaches a pull request's logs.
func withoutCredentials(reference string) string {
	address, _, _ := strings.Cut(redact.Value(reference), "?")
	return abridge(strings.Replace(address, redact.Mask+"@", "", 1))
}

// withoutKey returns the path of a generator's "key=path", where the key is optional.
func withoutKey(entry string) string {
	if _, path, keyed := strings.Cut(entry, "="); keyed && !remote.MatchString(entry) {
		return path
	}
	return entry
}

// pluginFileFields are the fields in which kustomize's built-in plugins name files.
var pluginFileFields = []string{"path", "paths", "targetFilePath", "files", "envs", "env"}

// checkPlugins finds the plugins that run a program, and the remote files that the others name.
func (s *survey) checkPlugins(k *kustomization, documents []*node) {
	for _, document := range documents {
		version, kind := document.get("apiVersion").scalarText(), document.get("kind").scalarText()
		if (version != "" && version != "builtin") || kind == "HelmChartInflationGenerator" {
			s.leaveOut(k, document.position, "is a plugin that runs a program, and plans are read without any; build it yourself, and pass the result", gitops.RealPath(document.file))
			continue
		}
		s.explained[gitops.RealPath(document.file)] = true
		s.checkPluginFiles(k, document)
	}
}

func (s *survey) checkPluginFiles(k *kustomization, document *node) {
	document.each(func(n *node) {
		for _, replaced := range n.overridden {
			s.checkPluginFiles(k, replaced) // kustomize may settle a merge the other way
		}
		// Kustomize decodes these without regard to case.
		if !slices.ContainsFunc(pluginFileFields, func(name string) bool { return strings.EqualFold(name, n.key) }) {
			return
		}
		for _, entry := range append([]*node{n}, n.children...) {
			if reference, _ := entry.value.(string); reference != "" {
				path := s.resolve(k, entry.position, withoutKey(reference))
				if s.explained[path] = true; strings.HasPrefix(strings.ToLower(n.key), "path") && gitops.IsRegular(path) {
					s.readFile(path) // a patch, which must keep to the limits too
				}
			}
		}
	})
}

// gap is a part of a build that cannot be read offline.
type gap struct {
	Problem
	// inputs are the paths that determine the gap's content.
	inputs []string
}

// leaveOut records a gap. The gap blocks the build, unless it is in an optional entry.
func (s *survey) leaveOut(k *kustomization, at position, message string, inputs ...string) {
	s.blockingGaps++
	s.gaps = append(s.gaps, gap{at.problem("", message), append(inputs, k.path)})
}

// optional surveys an entry that only adds objects, and reports whether to keep the entry. If the entry has a gap and nothing that
// concerns plans, the build continues without it.
func (s *survey) optional(survey func()) (keep bool) {
	blockingGaps, gaps, found := s.blockingGaps, len(s.gaps), s.found
	if survey(); len(s.gaps) == gaps || s.found > found {
		return true
	}
	s.blockingGaps = blockingGaps
	return false
}

func (s *survey) leaveOutCharts(k *kustomization) {
	home := types.HelmDefaultHome
	if k.HelmGlobals != nil {
		home = cmp.Or(k.HelmGlobals.ChartHome, home)
	}
	var inputs []string
	for _, chart := range k.HelmCharts {
		for _, reference := range append([]string{filepath.Join(home, chart.Name), chart.ValuesFile}, chart.AdditionalValuesFiles...) {
			if path := k.locate(reference); (reference != "" && filepath.IsLocal(s.tree.Place(path))) || gitops.IsRegular(path) {
				inputs = append(inputs, path)
			}
		}
	}
	s.leaveOut(k, k.file, "helmCharts needs helm and a network, and plans are read offline; render the chart, and pass the result", inputs...)
}

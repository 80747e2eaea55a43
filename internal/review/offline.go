package review

import (
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// remote matches every reference that kustomize would download, or hand to git.
var remote = regexp.MustCompile(`(?i)^(git::|https?:|[a-z][a-z0-9+.-]*://|github\.com[/:]|[a-z][a-z0-9-]*@[^/:]*[/:])`)

// withoutCredentials keeps a token in a URL out of the logs of a pull request.
func withoutCredentials(reference string) string {
	address, _, _ := strings.Cut(redact.Value(reference), "?")
	return abridge(strings.Replace(address, redact.Mask+"@", "", 1))
}

// dataFiles lists the references of a kustomization that lead to no further ones.
func dataFiles(k *types.Kustomization) []string {
	files := slices.Concat(k.Crds, k.Configurations, []string{k.OpenAPI["path"]})
	for _, replacement := range k.Replacements {
		files = append(files, replacement.Path)
	}
	var generated []types.KvPairSources
	for _, generator := range k.ConfigMapGenerator {
		generated = append(generated, generator.KvPairSources)
	}
	for _, generator := range k.SecretGenerator {
		generated = append(generated, generator.KvPairSources)
	}
	for _, sources := range generated {
		files = append(files, sources.EnvSources...)
		for _, entry := range sources.FileSources {
			files = append(files, withoutKey(entry))
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}

// withoutKey reads a generator's "key=path", where the key is optional.
func withoutKey(entry string) string {
	if _, path, keyed := strings.Cut(entry, "="); keyed && !remote.MatchString(entry) {
		return path
	}
	return entry
}

// pluginFileFields are the fields in which kustomize's built-in plugins name files.
var pluginFileFields = []string{"path", "paths", "targetFilePath", "files", "envs", "env"}

// checkPlugins refuses the remote files that a plugin's configuration names.
func (s *survey) checkPlugins(k *kustomization, documents []*node) {
	for _, document := range documents {
		document.each(func(n *node) {
			s.checkPlugins(k, n.overridden) // kustomize may settle a merge the other way
			// Kustomize decodes these without regard to case.
			if !slices.ContainsFunc(pluginFileFields, func(name string) bool { return strings.EqualFold(name, n.key) }) {
				return
			}
			for _, entry := range append([]*node{n}, n.children...) {
				if reference, _ := entry.value.(string); reference != "" {
					path := s.resolve(k, entry.position, withoutKey(reference))
					if strings.HasPrefix(strings.ToLower(n.key), "path") && isRegular(path) {
						s.readFile(path) // a patch, which must keep to the limits too
					}
				}
			}
		})
	}
}

func (s *survey) refuseUnbuildable(k *kustomization, as role) {
	file := position{file: k.document.file}
	if len(k.HelmCharts) > 0 {
		s.refuse(file, "helmCharts needs helm and a network, and plans are read offline; render the chart, and pass the result")
	}
	// Rewriting a plugin's configuration could give it a reference that no file shows.
	rest := k.Kustomization
	rest.Resources, rest.MetaData = nil, nil
	if as == asPlugin && rest.CheckEmpty() == nil {
		s.refuse(file, "changes the configuration of a plugin, which cannot be checked for remote references; list only resources here")
	}
}

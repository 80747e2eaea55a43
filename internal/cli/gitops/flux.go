package gitops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/kustomize"
	"github.com/fluxcd/pkg/sourceignore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// bootstrapped is the name that `flux bootstrap` gives to the repository's own source.
const bootstrapped = "flux-system"

type fluxSource struct {
	Spec struct {
		URL, Ignore string
		Ref         map[string]string
		Suspend     bool
	}
}

// followFlux returns the unit that a Flux Kustomization applies.
func (r *resolver) followFlux(o Object) []*Unit {
	var k struct {
		Spec struct {
			Path           string
			SourceRef      struct{ Kind, Name, Namespace string }
			Suspend        bool
			KubeConfig     struct{ SecretRef, ConfigMapRef struct{ Name string } }
			Ignore         []json.RawMessage
			PostBuild      postBuild
			CommonMetadata struct{ Labels, Annotations map[string]string }
		}
	}
	malformed := o.decode(&k)
	spec, reference := k.Spec, k.Spec.SourceRef
	if reference.Name == "" {
		return nil // a patch for one
	}
	u := &Unit{Vars: r.variables(o, spec.PostBuild), Labels: spec.CommonMetadata.Labels, Annotations: spec.CommonMetadata.Annotations}

	var source, own fluxSource
	declared, _ := r.find(o, reference.Kind, cmp.Or(reference.Namespace, o.Metadata.Namespace), reference.Name)
	first, _ := r.find(o, "GitRepository", "", bootstrapped)
	_, _ = declared.decode(&source), first.decode(&own) // either may be missing from the tree
	u.Repository = repositoryName(source.Spec.URL)
	isOwn := reference.Name == bootstrapped || (own.Spec.URL != "" && u.Repository == repositoryName(own.Spec.URL))
	isOther := !isOwn && reference.Kind == "GitRepository" && own.Spec.URL != "" && source.Spec.URL != ""
	top, dir := r.locate(o, spec.Path)
	// Every repository has a top directory, so the path ./ does not show that the source is this repository.
	if dir == "" || isOther || (!isOwn && dir == top) {
		u.addCaveat(o.JSON+declared.JSON, "applies %s of %s %s, which is not in this tree", cmp.Or(spec.Path, "the top"), reference.Kind, reference.Name)
		return []*Unit{u}
	}

	if ref := source.Spec.Ref; reference.Kind != "GitRepository" || len(ref) > 1 || (len(ref) == 1 && !isTrunk(ref["branch"])) {
		u.addCaveat(fmt.Sprint(source.Spec.URL, ref), "applies the revision that %s %s selects, which may differ from this tree", reference.Kind, reference.Name)
	}
	if spec.Suspend {
		u.HeldBy = o.String()
	} else if source.Spec.Suspend {
		u.HeldBy = declared.String()
	}
	if name := cmp.Or(spec.KubeConfig.SecretRef.Name, spec.KubeConfig.ConfigMapRef.Name); name != "" {
		u.Cluster = "kubeConfig " + name
	}
	if len(spec.Ignore) > 0 {
		u.addCaveat(fmt.Sprintf("%s", spec.Ignore), "has ignore rules, so the cluster may keep its own values for some fields")
	}
	u.Source = r.open(o.JSON+source.Spec.Ignore, dir, func() Target {
		target := Target{Holder: o.File}
		var resources []string
		if KustomizationFile(dir) == "" {
			resources, target.Ignored = r.fluxResources(top, dir, source.Spec.Ignore)
		}
		var settings unstructured.Unstructured
		_ = o.decode(&settings.Object) // it is JSON, and an object
		target.Kustomization, target.Err = r.generate(dir, settings, resources)
		target.Err = cmp.Or(malformed, target.Err)
		return target
	})
	u.path = dir
	return []*Unit{u}
}

func isTrunk(revision string) bool {
	return slices.Contains([]string{"HEAD", "main", "master"}, revision)
}

// repositoryName returns the last two parts of a repository's URL, which are the same over HTTPS and SSH.
func repositoryName(url string) string {
	if _, afterUser, found := strings.Cut(url, "@"); found {
		url = afterUser
	}
	url, _, _ = strings.Cut(strings.ToLower(url), "?")
	parts := strings.FieldsFunc(strings.TrimSuffix(strings.TrimSuffix(url, "/"), ".git"), func(r rune) bool { return r == '/' || r == ':' })
	return strings.Join(parts[max(len(parts)-2, 0):], "/")
}

// generate lets Flux merge its settings into a directory's kustomization. If the directory has no kustomization, the result lists
// resources.
func (r *resolver) generate(dir string, settings unstructured.Unstructured, resources []string) (*types.Kustomization, error) {
	// Flux is told to ignore every file, because it would parse each file before the limits are checked.
	generator := kustomize.NewGeneratorWithIgnore("", "*", settings)
	file := KustomizationFile(dir)
	if file != "" {
		if !r.Allows(RealPath(file)) {
			return nil, fmt.Errorf("%s is outside the repository", r.Show(file))
		}
		if _, err := ReadFile(file); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Show(file), err)
		}
		generator = kustomize.NewGenerator("", settings)
	}
	manifest, _, _, err := generator.GenerateManifest(dir)
	if err != nil {
		return nil, err
	}
	k := &types.Kustomization{}
	if err := yaml.Unmarshal(manifest, k); err != nil {
		return nil, err
	}
	if file == "" {
		k.Resources = resources
		k.Namespace, _, _ = unstructured.NestedString(settings.Object, "spec", "targetNamespace")
	}
	return k, nil
}

// fluxResources lists what Flux applies from a directory without a kustomization, and the
// files there that its source leaves out.
func (r *resolver) fluxResources(top, dir, rules string) (resources, ignored []string) {
	domain := strings.Split(top, separator)
	if _, loaded := r.ignores[top]; !loaded {
		r.ignores[top], _ = sourceignore.LoadIgnorePatterns(top, domain) // the walk reports what cannot be read
	}
	matcher := sourceignore.NewDefaultMatcher(slices.Concat(r.ignores[top], sourceignore.ReadPatterns(strings.NewReader(rules), domain)), domain)
	isIgnored := func(path string) bool { return matcher.Match(strings.Split(path, separator), false) }
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, extension := "."+strings.TrimPrefix(path, dir), filepath.Ext(path)
		switch {
		case err != nil:
			resources = append(resources, name) // for the build to fail on
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case entry.IsDir():
			if file := KustomizationFile(path); file != "" && !isIgnored(file) {
				resources = append(resources, name)
				return fs.SkipDir
			}
		case extension != ".yaml" && extension != ".yml":
		case isIgnored(path):
			ignored = append(ignored, path)
		default:
			resources = append(resources, name)
		}
		return nil
	})
	return resources, ignored
}

// followRelease returns a caveat for a HelmRelease whose chart is in the tree and holds a plan. Its values may change the plan.
func (r *resolver) followRelease(o Object) []*Unit {
	var release struct {
		Spec struct {
			Chart struct{ Spec struct{ Chart string } }
		}
	}
	_ = o.decode(&release) // Flux installs no malformed release
	_, dir := r.locate(o, release.Spec.Chart.Spec.Chart)
	if !isChart(dir) || !r.HasPlans(dir) {
		return nil
	}
	u := &Unit{}
	u.addCaveat(o.JSON, "installs the Helm chart %s, which holds a plan; render it first, with `helm template`", r.Show(dir))
	return []*Unit{u}
}

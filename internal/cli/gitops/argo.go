package gitops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/types"
)

type argoSource struct {
	RepoURL, Path, TargetRevision string
	Plugin                        json.RawMessage
	Helm                          struct{ ValueFiles []string }
	Directory                     argoDirectory
	Kustomize                     argoKustomize
}

type argoDirectory struct {
	Recurse          bool
	Include, Exclude string
}

type argoKustomize struct {
	NamePrefix, NameSuffix, Namespace string
	Images, Components                []string
	IgnoreMissingComponents           bool
	CommonLabels, CommonAnnotations   map[string]string
	CommonAnnotationsEnvsubst         bool
	Patches                           []types.Patch
}

// followArgo gives what each source of an Argo CD Application applies.
func (r *resolver) followArgo(o Object) (units []*Unit) {
	var application struct {
		Spec struct {
			Source      *argoSource
			Sources     []argoSource
			Destination struct{ Namespace string }
		}
	}
	malformed := o.decode(&application)
	spec := application.Spec
	if len(spec.Sources) == 0 && spec.Source != nil {
		spec.Sources = []argoSource{*spec.Source}
	}
	for i, source := range spec.Sources {
		u := &Unit{Vars: Variables{Values: r.Vars, Off: len(r.Vars) == 0}, Namespace: spec.Destination.Namespace}
		units = append(units, u)
		top, dir := r.locate(o, source.Path)
		if source.Path == "" || dir == "" {
			u.doubt(o.JSON, "applies a source that is not in this tree")
			continue
		}
		if source.Plugin != nil || isChart(dir) && KustomizationFile(dir) == "" {
			inputs := []string{dir}
			for _, file := range source.Helm.ValueFiles {
				if _, below, referred := strings.Cut(file, "/"); referred && strings.HasPrefix(file, "$") {
					inputs = append(inputs, filepath.Join(top, below))
				} else {
					inputs = append(inputs, filepath.Join(dir, file))
				}
			}
			inputs = slices.DeleteFunc(inputs, func(path string) bool { return path != dir && !IsRegular(path) })
			u.doubt(r.Key(o.JSON, inputs...), "has Helm or a plugin render %s; render it first", r.Show(dir))
			continue
		}
		if revision := source.TargetRevision; revision != "" && !isTrunk(revision) {
			u.doubt(source.RepoURL, "applies the revision %s, which may differ from this tree", revision)
		}
		if source.Kustomize.CommonAnnotationsEnvsubst {
			u.doubt("", "fills its annotations with variables that only Argo CD knows")
		}
		u.path, u.Source = dir, r.open(fmt.Sprint(i, o.JSON), dir, func() Target {
			target := Target{Holder: o.File}
			if KustomizationFile(dir) == "" {
				target.Kustomization = &types.Kustomization{}
				target.Kustomization.Resources, target.Ignored = source.Directory.resources(dir)
			} else if target.Kustomization, target.Err = r.generate(dir, source.Kustomize.asFlux(), nil); target.Err == nil {
				source.Kustomize.addTheRest(target.Kustomization)
			}
			target.Err = cmp.Or(malformed, target.Err)
			return target
		})
	}
	return units
}

// asFlux gives the settings that Flux has too.
func (a argoKustomize) asFlux() unstructured.Unstructured {
	spec := map[string]any{"ignoreMissingComponents": a.IgnoreMissingComponents}
	for field, value := range map[string]string{"namePrefix": a.NamePrefix, "nameSuffix": a.NameSuffix, "targetNamespace": a.Namespace} {
		if value != "" {
			spec[field] = value
		}
	}
	_ = unstructured.SetNestedStringSlice(spec, a.Components, "components") // no field is in the way
	return unstructured.Unstructured{Object: map[string]any{"spec": spec}}
}

// argoImage is [OLD=]NEW[:TAG][@DIGEST], as `kustomize edit set image` takes it.
var argoImage = regexp.MustCompile(`^(?:([^=]+)=)?(.*?)(?::([^:/@]+))?(?:@(.+))?$`)

// addTheRest does what Argo CD does with `kustomize edit`.
func (a argoKustomize) addTheRest(k *types.Kustomization) {
	k.Patches = append(k.Patches, a.Patches...)
	if len(a.CommonLabels) > 0 {
		k.Labels = append(k.Labels, types.Label{Pairs: a.CommonLabels})
	}
	if k.CommonAnnotations == nil {
		k.CommonAnnotations = map[string]string{}
	}
	maps.Copy(k.CommonAnnotations, a.CommonAnnotations)
	for _, text := range a.Images {
		if parts := argoImage.FindStringSubmatch(text); parts != nil {
			image := types.Image{Name: cmp.Or(parts[1], parts[2]), NewName: parts[2], NewTag: parts[3], Digest: parts[4]}
			k.Images = append(slices.DeleteFunc(k.Images, func(old types.Image) bool { return old.Name == image.Name }), image)
		}
	}
}

// resources lists the files of a plain directory that matter here, and those that its settings leave out.
func (d argoDirectory) resources(dir string) (resources, ignored []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+separator)
		switch {
		case err != nil:
			resources = append(resources, "./"+name) // for the build to fail on
		case entry.IsDir() && path != dir && (!d.Recurse || entry.Name() == ".git"):
			return fs.SkipDir
		case !IsRegular(path) || !slices.Contains(manifestExtensions, filepath.Ext(path)):
		case d.Include != "" && !matchesGlob(d.Include, name) || matchesGlob(d.Exclude, name):
			ignored = append(ignored, path)
		default:
			// Argo CD passes over what is no object, and kustomize would not.
			if text, _ := ReadFile(path); MentionsPlans(text) || strings.Contains(text, "apiVersion") && (MentionsAppliers(text) || mentionsSettings(text)) {
				resources = append(resources, "./"+name)
			}
		}
		return nil
	})
	return resources, ignored
}

var globSyntax = strings.NewReplacer(`\*`, ".*", `\?`, ".", `\{`, "(", `\}`, ")", ",", "|", `\[!`, "[^", `\[`, "[", `\]`, "]")

// matchesGlob lets * match a slash, as Argo CD does.
func matchesGlob(pattern, name string) bool {
	matches, _ := regexp.MatchString("^(?:"+globSyntax.Replace(regexp.QuoteMeta(pattern))+")$", name) // a malformed one matches nothing
	return matches
}

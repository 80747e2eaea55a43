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

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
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

// The two names that Argo CD has for the cluster in which it runs.
const (
	argoLocalName   = "in-cluster"
	argoLocalServer = "https://kubernetes.default.svc"
)

// overridePrefix starts the names of the files in a source's directory that override an Application's settings.
const overridePrefix = ".argocd-source"

type argoApplication struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		Source      json.RawMessage
		Sources     []json.RawMessage
		Destination struct{ Server, Name, Namespace string }
		SyncPolicy  struct {
			Automated   struct{ Enabled *bool }
			SyncOptions []string
		}
		IgnoreDifferences []struct{ Kind string }
	}
}

// newUnit returns a unit with the settings that all sources of the Application share.
func (a argoApplication) newUnit(vars map[string]string) *Unit {
	spec := a.Spec
	u := &Unit{Vars: Variables{Values: vars, Off: len(vars) == 0}, Namespace: spec.Destination.Namespace}
	if cluster := cmp.Or(spec.Destination.Name, spec.Destination.Server); cluster != argoLocalName && cluster != argoLocalServer {
		u.Cluster = cluster
	}
	enabled := spec.SyncPolicy.Automated.Enabled
	if (enabled != nil && !*enabled) || a.Metadata.Annotations["argocd.argoproj.io/skip-reconcile"] == "true" {
		u.addCaveat("", "is paused, so changes wait until it syncs, and then all begin together")
	}
	ignoresPlans := slices.ContainsFunc(spec.IgnoreDifferences, func(rule struct{ Kind string }) bool { return matchesGlob(rule.Kind, v1alpha1.PlanKind) })
	if ignoresPlans && slices.Contains(spec.SyncPolicy.SyncOptions, "RespectIgnoreDifferences=true") {
		u.addCaveat("", "has ignoreDifferences for plans, so the cluster may keep its own values for some fields")
	}
	return u
}

// override merges the override files in dir into a source's settings, as Argo CD does.
func (r *resolver) override(u *Unit, application, dir string, settings []byte) ([]byte, error) {
	for _, name := range []string{overridePrefix, overridePrefix + "-" + application} {
		path := RealPath(filepath.Join(dir, name+".yaml"))
		if !IsRegular(path) || !r.Allows(path) {
			continue
		}
		u.overrides, r.overrides[path] = append(u.overrides, path), true
		text, err := ReadFile(path)
		if err != nil {
			return settings, fmt.Errorf("%s: %w", r.Show(path), err)
		}
		patch, err := yaml.YAMLToJSON([]byte(text))
		if err == nil && string(patch) != "null" {
			settings, err = jsonpatch.MergePatch(settings, patch)
		}
		if err != nil {
			return settings, fmt.Errorf("%s: %w", r.Show(path), err)
		}
	}
	return settings, nil
}

// followArgo returns a unit for each source of an Argo CD Application.
func (r *resolver) followArgo(o Object) (units []*Unit) {
	var application argoApplication
	malformed := o.decode(&application)
	sources := application.Spec.Sources
	if len(sources) == 0 && application.Spec.Source != nil {
		sources = []json.RawMessage{application.Spec.Source}
	}
	for i, written := range sources {
		u := application.newUnit(r.Vars)
		units = append(units, u)
		var location, source argoSource
		_ = json.Unmarshal(written, &location) // the second decoding reports any error
		top, dir := r.locate(o, location.Path)
		if location.Path == "" || dir == "" {
			u.addCaveat(o.JSON, "applies a source that is not in this tree")
			continue
		}
		u.Repository = repositoryName(location.RepoURL)
		settings, err := r.override(u, o.Metadata.Name, dir, written)
		malformed := cmp.Or(malformed, err, json.Unmarshal(settings, &source))
		if source.Plugin != nil || (isChart(dir) && KustomizationFile(dir) == "") {
			inputs := []string{dir}
			for _, file := range source.Helm.ValueFiles {
				if _, below, referred := strings.Cut(file, "/"); referred && strings.HasPrefix(file, "$") {
					inputs = append(inputs, filepath.Join(top, below))
				} else {
					inputs = append(inputs, filepath.Join(dir, file))
				}
			}
			inputs = slices.DeleteFunc(inputs, func(path string) bool { return path != dir && !IsRegular(path) })
			u.addCaveat(r.Key(o.JSON, inputs...), "has Helm or a plugin render %s; render it first", r.Show(dir))
			continue
		}
		if revision := location.TargetRevision; revision != "" && !isTrunk(revision) {
			u.addCaveat(location.RepoURL, "applies the revision %s, which may differ from this tree", revision)
		}
		if source.Kustomize.CommonAnnotationsEnvsubst {
			u.addCaveat("", "fills its annotations with variables that only Argo CD knows")
		}
		u.path, u.Source = dir, r.open(fmt.Sprint(i, o.JSON, string(settings)), dir, func() Target {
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

// asFlux returns the settings that Flux has too, as a Flux Kustomization.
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

// addTheRest applies the settings that asFlux leaves out, as Argo CD does with `kustomize edit`.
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

// resources lists the files of a plain directory that concern plans, and the files that the settings exclude.
func (d argoDirectory) resources(dir string) (resources, ignored []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+separator)
		switch {
		case err != nil:
			resources = append(resources, "./"+name) // for the build to fail on
		case entry.IsDir() && path != dir && (!d.Recurse || entry.Name() == ".git"):
			return fs.SkipDir
		case !IsRegular(path) || !slices.Contains(manifestExtensions, filepath.Ext(path)) || strings.HasPrefix(entry.Name(), overridePrefix):
		case (d.Include != "" && !matchesGlob(d.Include, name)) || matchesGlob(d.Exclude, name):
			ignored = append(ignored, path)
		default:
			// Argo CD skips a file that holds no object, but kustomize would fail on it.
			if text, _ := ReadFile(path); MentionsPlans(text) || (strings.Contains(text, "apiVersion") && (MentionsAppliers(text) || mentionsSettings(text))) {
				resources = append(resources, "./"+name)
			}
		}
		return nil
	})
	return resources, ignored
}

var globSyntax = strings.NewReplacer(`\*`, ".*", `\?`, ".", `\{`, "(", `\}`, ")", ",", "|", `\[!`, "[^", `\[`, "[", `\]`, "]")

// matchesGlob reports whether a name matches a pattern. As in Argo CD, * also matches a slash.
func matchesGlob(pattern, name string) bool {
	matches, _ := regexp.MatchString("^(?:"+globSyntax.Replace(regexp.QuoteMeta(pattern))+")$", name) // a malformed one matches nothing
	return matches
}

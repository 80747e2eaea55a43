package kubeadm

import (
	"bytes"
	_ "embed" // the plan's template
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcdflags"
	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/version"
)

//go:embed plan.yaml.tmpl
var planText string

var planTemplate = template.Must(template.New("plan").Funcs(template.FuncMap{"quote": strconv.Quote, "word": word}).Parse(planText))

// word quotes a name that YAML would not read as text, such as on or 2024.
func word(name string) string {
	if read, err := yaml.YAMLToJSON([]byte(name)); err == nil && string(read) == strconv.Quote(name) {
		return name
	}
	return strconv.Quote(name)
}

// Description is a running cluster, in a plan's terms.
type Description struct {
	Name, Namespace string
	Members         int
	Version         version.Version
	// Flags are those that every member has, beyond kubeadm's own.
	Flags map[string]string
	// Legacy names the pods that another tool's manifest runs.
	Legacy []string
	// ExternalMembership is true if the nodes have a MembershipOwner.
	ExternalMembership bool
}

// Describe reads the control plane's mirror pods. The given version stands in for tags that
// name none.
func Describe(pods []corev1.Pod, untagged version.Version) (Description, error) {
	members := map[string]*manifest.Program{}
	for i := range pods {
		pod := &pods[i]
		if _, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]; !mirrored || pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			continue
		}
		if etcd := manifest.Find(pod, manifest.Etcd); etcd != nil && etcd.HoldsClientPort() {
			if earlier := members[pod.Spec.NodeName]; earlier != nil {
				return Description{}, fmt.Errorf("%s has two etcd pods, %s and %s; remove one manifest", pod.Spec.NodeName, earlier.Pod.Name, pod.Name)
			}
			members[pod.Spec.NodeName] = etcd
		}
	}
	if len(members) == 0 {
		return Description{}, errors.New("no control-plane node runs etcd as a static pod; an external or hosted etcd cannot be imported")
	}

	described := Description{Members: len(members)}
	for i, node := range slices.Sorted(maps.Keys(members)) {
		etcd := members[node]
		runs := manifest.ParseImage(etcd.Container.Image).Version()
		if !runs.Known() {
			runs = untagged
		}
		switch {
		case !runs.Known():
			return Description{}, fmt.Errorf("the image %s on %s names no version; give it with --etcd-version", etcd.Container.Image, node)
		case !runs.Supported():
			return Description{}, fmt.Errorf("%s runs etcd %s; bring it to a version from %s first", node, runs, version.Range)
		case i == 0:
			described.Version, described.Flags = runs, ownFlags(etcd)
		case runs != described.Version:
			return Description{}, fmt.Errorf("%s runs etcd %s and another node %s, so any plan would restart some; finish that upgrade first", node, runs, described.Version)
		}
		maps.DeleteFunc(described.Flags, func(name, value string) bool {
			return !etcdflags.Includes(etcd.Flags, map[string]string{name: value})
		})
		if etcd.Pod.Name != manifest.Etcd+"-"+node {
			described.Legacy = append(described.Legacy, etcd.Pod.Name)
		}
	}
	return described, nil
}

// ownFlags are those that somebody chose, and that a plan can say exactly.
func ownFlags(etcd *manifest.Program) map[string]string {
	flags := maps.Clone(etcd.Flags)
	maps.DeleteFunc(flags, func(name, value string) bool {
		_, problems := etcdflags.Parse(map[string]apiextensionsv1.JSON{name: {Raw: []byte(strconv.Quote(value))}})
		return len(problems) > 0 || strings.ContainsAny(value, "$`") || etcd.FromEnvironment(name) ||
			etcdflags.Includes(manifest.KubeadmFlags, map[string]string{name: value})
	})
	return flags
}

// Plan is the manifest to commit.
func (d Description) Plan() ([]byte, error) {
	var plan bytes.Buffer
	err := planTemplate.Execute(&plan, d)
	return plan.Bytes(), err
}

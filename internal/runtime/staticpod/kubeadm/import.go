package kubeadm

import (
	"bytes"
	"cmp"
	_ "embed" // the plan's template
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

//go:embed plan.yaml.tmpl
var planText string

var planTemplate = template.Must(template.New("plan").Funcs(template.FuncMap{"quote": strconv.Quote, "word": yamlString, "line": oneLine}).Parse(planText))

// yamlString quotes a name that YAML would not read as a string, such as on or 2024.
func yamlString(name string) string {
	if read, err := yaml.YAMLToJSON([]byte(name)); err == nil && string(read) == strconv.Quote(name) {
		return name
	}
	return strconv.Quote(name)
}

// oneLine replaces line breaks and other unprintable characters, so that text from a cluster cannot escape from a
// YAML comment.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

// Description is a running cluster, in a plan's terms.
type Description struct {
	Name, Namespace string
	Members         int
	Version         version.Version
	// Flags are the flags that every member has, that are not kubeadm's defaults, and that would work on any node.
	Flags map[string]string
	// Legacy names the pods that another tool's manifest runs.
	Legacy []string
	// Unsecured names the other nodes whose etcd the plan restarts once, because the manifest lets etcd start
	// from an empty data directory.
	Unsecured []string
	// ExternalMembership is true if the nodes have a MembershipOwner.
	ExternalMembership bool

	// Dirs are the directories that differ from the agent's defaults.
	Dirs []Dir
	// Assumptions are facts that the mirror pods do not show, and that the user must check. Warnings are problems
	// that a later kubeadm join or upgrade would meet.
	Assumptions, Warnings []string
}

// ErrNoStaticPods is Describe's error for a cluster that has no etcd to adopt.
var ErrNoStaticPods = errors.New("no control-plane node runs etcd as a static pod; an external or hosted etcd cannot be imported")

// VersionError is Describe's error about the members' versions.
type VersionError struct{ error }

// PathError is Describe's error about the members' directories. An error of neither
// type is about their manifests.
type PathError struct{ error }

// Describe builds a Description from the control-plane nodes, their mirror pods and kubeadm's configuration.
// untagged is the version to assume for an image whose tag names no version.
func Describe(nodes []corev1.Node, pods []corev1.Pod, config *Config, untagged version.Version) (Description, error) {
	members, err := membersIn(nodes, pods)
	if err != nil {
		return Description{}, err
	}
	d := Description{Members: len(members), ExternalMembership: MembershipOwner(nodes) != ""}
	for _, node := range slices.Sorted(maps.Keys(members)) {
		if err := d.add(node, members[node], untagged); err != nil {
			return Description{}, err
		}
	}
	// A plan's flags also apply to every node that joins later, so values that are specific to a node are left
	// out.
	own := identities(nodes, members)
	maps.DeleteFunc(d.Flags, func(_, value string) bool { return isLocal(value, own) })

	for _, p := range agentDirs {
		if err := d.locate(p, members, config); err != nil {
			return Description{}, PathError{err}
		}
	}
	if mismatch := config.Version().Mismatch(d.Version); mismatch != "" {
		d.Warnings = append(d.Warnings, mismatch)
	}
	return d, nil
}

// membersIn returns the etcd of each node. A node may have no etcd only if its API server uses other members.
// Otherwise the mirror pod may just be missing, because the node is new or down.
func membersIn(nodes []corev1.Node, pods []corev1.Pod) (map[string]*manifest.Program, error) {
	members := map[string]*manifest.Program{}
	usesOthers := map[string]bool{}
	for i := range pods {
		pod := &pods[i]
		if !isStatic(pod) {
			continue
		}
		if etcd := MemberIn(pod); etcd != nil {
			if earlier := members[pod.Spec.NodeName]; earlier != nil {
				return nil, fmt.Errorf("%s has two etcd pods, %s and %s; remove one manifest", pod.Spec.NodeName, earlier.Pod.Name, pod.Name)
			}
			members[pod.Spec.NodeName] = etcd
		}
		if server := manifest.Find(pod, manifest.APIServer); server != nil {
			usesOthers[pod.Spec.NodeName] = server.Flags[etcdServers] != manifest.LoopbackURL(server.Flags[etcdServers])
		}
	}
	if len(members) == 0 {
		return nil, ErrNoStaticPods
	}
	for _, node := range nodes {
		if members[node.Name] == nil && !usesOthers[node.Name] {
			return nil, fmt.Errorf("the control-plane node %s shows no etcd pod, so the plan could miss a member; "+
				"try again once that pod is there, or delete the Node if it is gone", node.Name)
		}
	}
	return members, nil
}

// isStatic reports whether a pod mirrors a static pod that keeps running.
func isStatic(pod *corev1.Pod) bool {
	_, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirrored && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
}

// MemberIn returns the etcd in the mirror pod of a control plane's member. For any other pod, it returns nil.
func MemberIn(pod *corev1.Pod) *manifest.Program {
	if etcd := manifest.Find(pod, manifest.Etcd); etcd != nil && isStatic(pod) && etcd.HoldsClientPort() {
		return etcd
	}
	return nil
}

// isLegacy reports whether a member runs from another tool's manifest, and not from kubeadm's.
func isLegacy(etcd *manifest.Program) bool {
	return etcd.Pod.Name != manifest.Etcd+"-"+etcd.Pod.Spec.NodeName
}

func (d *Description) add(node string, etcd *manifest.Program, untagged version.Version) error {
	if err := unmanageable(etcd); err != nil {
		return fmt.Errorf("etcd on %s %w", node, err)
	}
	runs := cmp.Or(imageref.Parse(etcd.Container.Image).Version(), untagged)
	switch {
	case !runs.Known():
		return VersionError{fmt.Errorf("the image %s on %s names no version; give it with --etcd-version", etcd.Container.Image, node)}
	case !runs.Supported():
		return VersionError{fmt.Errorf("%s runs etcd %s; bring it to a version from %s first", node, runs, version.Range)}
	case !d.Version.Known():
		d.Version, d.Flags = runs, ownFlags(etcd)
	case runs != d.Version:
		return VersionError{fmt.Errorf("%s runs etcd %s and another node %s, so any plan would restart some members; finish that upgrade first", node, runs, d.Version)}
	}
	maps.DeleteFunc(d.Flags, func(name, value string) bool {
		return !etcdflags.Includes(etcd.Flags, map[string]string{name: value})
	})

	switch {
	case isLegacy(etcd):
		d.Legacy = append(d.Legacy, etcd.Pod.Name)
	case etcd.Scripted:
		d.Assumptions = append(d.Assumptions, fmt.Sprintf(
			"A script starts etcd on %s. If its manifest is etcd.yaml, rename that file. The plan then takes the member over, with one restart.", node))
	case d.Members >= plan.SecuredFrom && (etcd.CanBootstrap() || etcd.InitialMembers() == d.Members):
		d.Unsecured = append(d.Unsecured, node)
	}
	return nil
}

// ownFlags returns the flags that a user chose, and that a plan can express exactly.
func ownFlags(etcd *manifest.Program) map[string]string {
	flags := maps.Clone(etcd.Flags)
	maps.DeleteFunc(flags, func(name, value string) bool {
		_, problems := etcdflags.Parse(map[string]apiextensionsv1.JSON{name: {Raw: []byte(strconv.Quote(value))}})
		return len(problems) > 0 || strings.ContainsAny(value, "$`") || etcd.FromEnvironment(name) ||
			etcdflags.Includes(manifest.KubeadmFlags, map[string]string{name: value})
	})
	return flags
}

// identities returns the names and addresses of the current nodes and members.
func identities(nodes []corev1.Node, members map[string]*manifest.Program) (all []string) {
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			all = append(all, address.Address)
		}
	}
	for node, etcd := range members {
		all = append(all, node, etcd.Flags["name"])
		for _, flag := range []string{"advertise-client-urls", "initial-advertise-peer-urls", "listen-client-urls", "listen-peer-urls", manifest.MetricsFlag} {
			for _, listener := range etcd.URLs(flag) {
				if host, ip := listener.Hostname(), net.ParseIP(listener.Hostname()); host != "localhost" && !ip.IsUnspecified() && !isUsualLoopback(ip) {
					all = append(all, host)
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(identity string) bool { return identity == "" })
}

func isUsualLoopback(ip net.IP) bool {
	return ip.Equal(net.IPv4(127, 0, 0, 1)) || ip.Equal(net.IPv6loopback)
}

// isLocal reports whether a flag's value names a node, or a file that another node may lack.
func isLocal(value string, identities []string) bool {
	return strings.Contains(","+value, ",/") || slices.ContainsFunc(identities, func(identity string) bool {
		return regexp.MustCompile(`(^|[^[:alnum:]])` + regexp.QuoteMeta(identity) + `($|[^[:alnum:]])`).MatchString(value)
	})
}

// Plan renders the description as an EtcdLifecyclePlan in YAML.
func (d Description) Plan() ([]byte, error) {
	var plan bytes.Buffer
	err := planTemplate.Execute(&plan, d)
	return plan.Bytes(), err
}

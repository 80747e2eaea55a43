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

var planTemplate = template.Must(template.New("plan").Funcs(template.FuncMap{"quote": strconv.Quote, "word": word, "line": line}).Parse(planText))

// word quotes a name that YAML would not read as text, such as on or 2024.
func word(name string) string {
	if read, err := yaml.YAMLToJSON([]byte(name)); err == nil && string(read) == strconv.Quote(name) {
		return name
	}
	return strconv.Quote(name)
}

// line keeps what a cluster has said inside its comment.
func line(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

// Description is a running cluster, in a plan's terms.
type Description struct {
	Name, Namespace string
	Members         int
	Version         version.Version
	// Flags are those that every member has, beyond kubeadm's own, and that would suit any node.
	Flags map[string]string
	// Legacy names the pods that another tool's manifest runs.
	Legacy []string
	// Founders are the other nodes whose etcd restarts, because its manifest could found a cluster.
	Founders []string
	// ExternalMembership is true if the nodes have a MembershipOwner.
	ExternalMembership bool

	// Dirs are those that differ from the agent's defaults.
	Dirs []Dir
	// Assumptions are what the mirror pods do not show. Warnings are about the nodes that join later.
	Assumptions, Warnings []string
}

// Describe reads the control plane's nodes, their mirror pods and kubeadm's configuration. The
// given version stands in for tags that name none.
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
	// A plan's flags reach every node that joins later.
	own := identities(nodes, members)
	maps.DeleteFunc(d.Flags, func(_, value string) bool { return isLocal(value, own) })

	for _, p := range places {
		if err := d.locate(p, members, config); err != nil {
			return Description{}, err
		}
	}
	if mismatch := config.Version().Mismatch(d.Version); mismatch != "" {
		d.Warnings = append(d.Warnings, mismatch)
	}
	return d, nil
}

// membersIn finds each node's etcd. A node may lack one only if its API server uses others, since
// the mirror pods of a node that is new, or down, can be missing.
func membersIn(nodes []corev1.Node, pods []corev1.Pod) (map[string]*manifest.Program, error) {
	members := map[string]*manifest.Program{}
	usesOthers := map[string]bool{}
	for i := range pods {
		pod := &pods[i]
		if _, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]; !mirrored || pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			continue
		}
		if etcd := manifest.Find(pod, manifest.Etcd); etcd != nil && etcd.HoldsClientPort() {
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
		return nil, errors.New("no control-plane node runs etcd as a static pod; an external or hosted etcd cannot be imported")
	}
	for _, node := range nodes {
		if members[node.Name] == nil && !usesOthers[node.Name] {
			return nil, fmt.Errorf("the control-plane node %s shows no etcd pod, so the plan could miss a member; "+
				"try again once that pod is there, or delete the Node if it is gone", node.Name)
		}
	}
	return members, nil
}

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
		return fmt.Errorf("the image %s on %s names no version; give it with --etcd-version", etcd.Container.Image, node)
	case !runs.Supported():
		return fmt.Errorf("%s runs etcd %s; bring it to a version from %s first", node, runs, version.Range)
	case !d.Version.Known():
		d.Version, d.Flags = runs, ownFlags(etcd)
	case runs != d.Version:
		return fmt.Errorf("%s runs etcd %s and another node %s, so any plan would restart some; finish that upgrade first", node, runs, d.Version)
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
	case d.Members >= plan.SecuredFrom && etcd.Flags["initial-cluster-state"] != "existing":
		d.Founders = append(d.Founders, node)
	}
	return nil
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

// identities are the names and addresses of the present nodes and members.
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

// Plan is the manifest to commit.
func (d Description) Plan() ([]byte, error) {
	var plan bytes.Buffer
	err := planTemplate.Execute(&plan, d)
	return plan.Bytes(), err
}

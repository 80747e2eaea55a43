package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

// The oldest supported versions of Kubernetes.
var (
	oldestForStaticPods = version.Of("1.32")
	oldestForPods       = version.Of("1.30")
)

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

func (a *API) hasStaticPods() bool {
	return slices.ContainsFunc(a.Plans, func(p Plan) bool { return p.Spec.StaticPods != nil })
}

func (j *judge) checkKubernetes() {
	oldest, mode := oldestForPods, "etcd in pods"
	if j.API.Adoption != nil || j.API.hasStaticPods() {
		oldest, mode = oldestForStaticPods, "a control plane's etcd"
	}
	switch runs := j.API.Kubernetes; {
	case !runs.Known():
		j.add(Skipped, Versions, "", "the API server names no version", "check that the cluster runs Kubernetes "+oldest.Series()+" or later")
	case runs.Less(oldest):
		j.add(Problem, Versions, "", fmt.Sprintf("the cluster runs Kubernetes %s, and etcdplan needs %s or later to manage %s", runs, oldest.Series(), mode), "upgrade Kubernetes")
	default:
		j.pass(Versions, "Kubernetes %s", runs)
	}
}

// checkAdoption makes the checks of `etcdplan import`, and checks that the controller and the agents fit the nodes.
func (j *judge) checkAdoption() {
	found := j.API.Adoption
	if found == nil {
		return
	}
	j.checkTaints(found)
	described, err := kubeadm.Describe(found.Nodes, found.Pods, found.Config, found.Untagged)
	if err != nil {
		j.cannotAdopt(err)
		return
	}

	j.pass(Versions, "etcd %s on %s", described.Version, count(described.Members, "member"))
	for _, warning := range described.Warnings {
		check := Paths
		if warning == found.Config.Version().Mismatch(described.Version) {
			check = Versions
		}
		j.quote(Warning, check, "", warning, "correct the ConfigMap "+kubeadm.ConfigMap)
	}
	j.announcePaths(described.Dirs)

	j.pass(Manifests, "etcdplan can manage each member's manifest")
	if restarts := slices.Concat(described.Unsecured, described.Legacy); len(restarts) > 0 {
		j.pass(Manifests, "the adoption restarts %s once", list(restarts))
	}
	for _, assumption := range described.Assumptions {
		j.quote(Warning, Manifests, "", strings.TrimSuffix(assumption, "."), "run `etcdplan doctor` as root on that node, where it reads the manifest itself")
	}
}

func (j *judge) cannotAdopt(err error) {
	if errors.Is(err, kubeadm.ErrNoStaticPods) {
		j.add(Problem, Manifests, "", "no control-plane node runs etcd as a static pod, and etcdplan cannot adopt an external or hosted etcd",
			"if the cluster is new, wait half a minute for its mirror pods. To check the cluster for etcd in pods instead, run "+j.command("doctor", "--pods"))
		return
	}
	check := Manifests
	if _, is := errors.AsType[kubeadm.VersionError](err); is {
		check = Versions
	} else if _, is := errors.AsType[kubeadm.PathError](err); is {
		check = Paths
	}
	j.quote(Problem, check, "", err.Error(), "change the manifest on that node")
	// The description ends at its first error.
	for _, other := range []Check{Manifests, Versions, Paths} {
		if other != check {
			delete(j.passed, other)
		}
	}
}

// lastingTaints names the taints that keep a pod off a node, apart from those with which Kubernetes marks a node's state.
func lastingTaints(node *corev1.Node, tolerations []corev1.Toleration) (names []string) {
	for _, taint := range kube.Repelling(node, tolerations) {
		if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			names = append(names, taint.ToString())
		}
	}
	return names
}

func (j *judge) checkTaints(found *Adoption) {
	free := 0
	for _, node := range found.Nodes {
		if len(lastingTaints(&node, found.Tolerations)) == 0 {
			free++
		}
	}
	// The controller has two pods.
	if free >= min(2, len(found.Nodes)) {
		if free > 0 {
			j.pass(Taints, "the controller can run on %d of %s", free, count(len(found.Nodes), "control-plane node"))
		}
		return
	}
	result, effect := Warning, "both of its pods share one node"
	if free == 0 {
		result, effect = Problem, "it can run on no control-plane node"
	}
	for _, node := range found.Nodes {
		if taints := lastingTaints(&node, found.Tolerations); len(taints) > 0 {
			j.add(result, Taints, node.Name, fmt.Sprintf("the controller does not tolerate the taint %s, so %s", strings.Join(taints, " or "), effect),
				"add a toleration to manager.tolerations in the Helm chart's values, or to the Deployment etcdplan-manager")
		}
	}
}

func (j *judge) checkStorage() {
	if j.API.ForPods == nil {
		return
	}
	classes := j.API.ForPods.StorageClasses
	switch i := slices.IndexFunc(classes, func(c storagev1.StorageClass) bool { return c.Annotations[defaultClassAnnotation] == "true" }); {
	case len(classes) == 0:
		j.add(Problem, Storage, "", "the cluster has no StorageClass, so a member would get no volume", "install a storage driver, or create a StorageClass for local volumes")
	case i < 0:
		j.add(Warning, Storage, "", "the cluster has no default StorageClass", "name a class in spec.pods.storage.className of each plan, such as "+classes[0].Name)
	case classes[i].AllowVolumeExpansion == nil || !*classes[i].AllowVolumeExpansion:
		j.pass(Storage, "the default StorageClass is %s, whose volumes cannot grow in place", classes[i].Name)
	default:
		j.pass(Storage, "the default StorageClass is %s", classes[i].Name)
	}
}

package pod

import (
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
)

// These labels, and the names below, must not change: they are in stored objects and in users' selectors.
const (
	managedBy   = "etcdplan"
	memberLabel = "etcdplan.dev/member"
	// roleLabel distinguishes a member's pod from its preflight pods and its Jobs' pods.
	roleLabel = "etcdplan.dev/role"
	// servingLabel puts a pod behind the client Service, and under the PodDisruptionBudget.
	servingLabel = "etcdplan.dev/serving"
	leavingLabel = "etcdplan.dev/leaving"
	// retiredLabel marks the volume of a removed member, which is never used again.
	retiredLabel = "etcdplan.dev/retired"

	roleMember, roleCheck, roleSnapshot = "member", "check", "snapshot"
	yes                                 = "true"

	clientPort, peerPort, metricsPort = 2379, 2380, 2381
)

// clusterKey identifies a cluster by its plan's namespace and name.
type clusterKey types.NamespacedName

func (c clusterKey) labels() map[string]string {
	return map[string]string{podtemplate.ManagedByLabel: managedBy, v1.ClusterLabel: c.Name}
}

func (c clusterKey) owns(object client.Object) bool {
	return object.GetLabels()[podtemplate.ManagedByLabel] == managedBy && object.GetLabels()[v1.ClusterLabel] == c.Name
}

// meta returns the metadata for one of the cluster's objects. It has no owner reference, so deleting the plan or
// its CRD deletes nothing.
func (c clusterKey) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: c.labels()}
}

func (c clusterKey) selection() []client.ListOption {
	return []client.ListOption{client.InNamespace(c.Namespace), client.MatchingLabels(c.labels())}
}

func (c clusterKey) authorityName() string { return c.Name + "-ca" }
func (c clusterKey) serverName() string    { return c.Name + "-server" }

// clientName returns the name of the Secret and of the Service for applications.
func (c clusterKey) clientName() string { return c.Name + "-client" }

// dnsName returns a Service's DNS name. The resolver's search list adds the cluster's domain.
func (c clusterKey) dnsName(service string) string { return service + "." + c.Namespace + ".svc" }

// slot is the place of one member. All its objects have the slot's name. A slot is never used twice.
type slot struct {
	clusterKey
	number int
}

func (c clusterKey) slotNamed(name string) (s slot, is bool) {
	number, err := strconv.Atoi(strings.TrimPrefix(name, c.Name+"-"))
	s = slot{c, number}
	return s, err == nil && number > 0 && s.name() == name
}

func (s slot) name() string    { return fmt.Sprintf("%s-%d", s.Name, s.number) }
func (s slot) peerURL() string { return fmt.Sprintf("https://%s:%d", s.dnsName(s.name()), peerPort) }
func (s slot) clientURL() string {
	return fmt.Sprintf("https://%s:%d", s.dnsName(s.name()), clientPort)
}

func (s slot) metaOf(suffix, role string) metav1.ObjectMeta {
	meta := s.meta(s.name() + suffix)
	meta.Labels[memberLabel], meta.Labels[roleLabel] = s.name(), role
	return meta
}

// ownMeta returns the metadata of the slot's record, PVC, Service and StatefulSet.
func (s slot) ownMeta() metav1.ObjectMeta { return s.metaOf("", roleMember) }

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

// These labels, and the names below, are in stored objects and in users' selectors.
const (
	manager     = "etcdplan"
	memberLabel = "etcdplan.dev/member"
	// roleLabel tells a member's pod from those of its checks and Jobs.
	roleLabel = "etcdplan.dev/role"
	// servingLabel puts a pod behind the client Service, and under the budget.
	servingLabel = "etcdplan.dev/serving"
	leavingLabel = "etcdplan.dev/leaving"
	// retiredLabel marks the volume of a removed member, which is never used again.
	retiredLabel = "etcdplan.dev/retired"

	roleMember, roleCheck, roleSnapshot = "member", "check", "snapshot"
	yes                                 = "true"

	clientPort, peerPort, metricsPort = 2379, 2380, 2381
)

// cluster is named after its plan.
type clusterKey types.NamespacedName

func (c clusterKey) labels() map[string]string {
	return map[string]string{podtemplate.ManagedByLabel: manager, v1.ClusterLabel: c.Name}
}

func (c clusterKey) owns(object client.Object) bool {
	return object.GetLabels()[podtemplate.ManagedByLabel] == manager && object.GetLabels()[v1.ClusterLabel] == c.Name
}

// meta has no owner reference, so that nothing goes with the plan or its CRD.
func (c clusterKey) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: c.labels()}
}

func (c clusterKey) selection() []client.ListOption {
	return []client.ListOption{client.InNamespace(c.Namespace), client.MatchingLabels(c.labels())}
}

func (c clusterKey) authorityName() string { return c.Name + "-ca" }
func (c clusterKey) serverName() string    { return c.Name + "-server" }

// clientName is that of the Secret and the Service for applications.
func (c clusterKey) clientName() string { return c.Name + "-client" }

// dnsName leaves the cluster's domain to the resolver's search list.
func (c clusterKey) dnsName(service string) string { return service + "." + c.Namespace + ".svc" }

// slot is the place of one member. Its objects all have its name, and it is never used twice.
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

// ownMeta is that of the slot's record, claim, Service and StatefulSet.
func (s slot) ownMeta() metav1.ObjectMeta { return s.metaOf("", roleMember) }

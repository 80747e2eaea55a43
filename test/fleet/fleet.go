// Package fleet gives a controller many plans in pods, on a real kube-apiserver and real etcd, with no kubelet.
//
// Plans may share an etcd. Each plan still has its own objects, certificates and connections, so the controller
// does all that it would do for separate clusters. A plan begins with the records, PVCs and pods of running members,
// which the controller adopts. Nothing can restart a member.
package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

// ManagerUser is the identity that has the controller's installed roles.
const ManagerUser = "system:serviceaccount:etcdplan-system:etcdplan-manager"

// Fleet is an API server on which etcdplan is installed, and the address of every member.
type Fleet struct {
	*kubeserver.Server
	Client client.Client
	// Address is the loopback address to which the controller must resolve the members' names.
	Address netip.Addr

	front front
}

// Plan is a plan in a Fleet.
type Plan struct {
	client.ObjectKey
	Etcd *Etcd
	// Probes counts the calls of Status that the plan's members have answered.
	Probes atomic.Int64
}

// Start returns a Fleet that has no plan and no controller.
func Start(t testing.TB) *Fleet {
	// A member's port is fixed, so each Fleet has an address of its own.
	f := &Fleet{Server: kubeserver.Start(t, t.TempDir()), Address: netip.AddrFrom4([4]byte{127, byte(1 + rand.N(250)), byte(rand.N(250)), 1})}
	f.Client = must.Have(client.New(f.Config, client.Options{Scheme: kube.Scheme()}))(t)
	f.front.start(t, f.Address.String())

	for _, name := range []string{"default", "rbac/pods"} {
		for _, built := range must.Have(krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../config/"+name))(t).Resources() {
			must.Check(t, f.Client.Create(t.Context(), &unstructured.Unstructured{Object: must.Have(built.Map())(t)}))
		}
	}
	// The server's own range has too few addresses for the Services. No packet goes to this range.
	must.Check(t, f.Client.Create(t.Context(), &networkingv1.ServiceCIDR{
		ObjectMeta: metav1.ObjectMeta{Name: "fleet"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{"198.18.0.0/16"}},
	}))
	for _, list := range []client.ObjectList{&v1.EtcdLifecyclePlanList{}, &v1.EtcdJournalList{}, &v1.EtcdMemberList{}} {
		f.Await(t, func() error { return f.Client.List(t.Context(), list) })
	}
	return f
}

// AddNamespace creates a namespace that admits pods.
func (f *Fleet) AddNamespace(t testing.TB, name string) {
	must.Check(t, f.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	must.Check(t, f.Client.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}}))
}

// AddPlan creates a plan that the etcd already matches. Its next snapshot is due in half a day.
func (f *Fleet) AddPlan(t testing.TB, key client.ObjectKey, e *Etcd) *Plan {
	p := &Plan{ObjectKey: key, Etcd: e}
	object := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: v1.EtcdLifecyclePlanSpec{
		Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: int32(len(e.Members))}, Upgrade: v1.Upgrade{Version: etcdVersion},
		Snapshots: v1.Snapshots{Schedule: fmt.Sprintf("0 %d * * *", time.Now().UTC().Add(12*time.Hour).Hour())},
		Flags:     map[string]apiextensionsv1.JSON{"quota-backend-bytes": {Raw: []byte(e.quota)}},
	}}
	if len(e.Members) == 1 {
		object.Spec.Scaling.Strategy = v1.StrategyUnsafe
	}
	// The controller creates no CA while members run.
	ca := must.Have(must.Have(pki.NewAuthority(key.Name))(t).Export())(t)
	must.Check(t, f.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: p.meta(key.Name + "-ca"), Data: map[string][]byte{corev1.TLSCertKey: ca.CertPEM, corev1.TLSPrivateKeyKey: ca.KeyPEM},
	}))
	parsed := plan.Parse(object.DeepCopy()).WithDefaultCompaction()
	parsed.Flags[etcdflags.PeerName] = key.Name + "-server." + key.Namespace
	for i, m := range e.Members {
		f.addMember(t, p, fmt.Sprint(key.Name, "-", i+1), m, parsed.Config(parsed.Version))
	}
	f.front.add(t.Context(), f.Client, p)
	must.Check(t, f.Client.Create(t.Context(), object))
	return p
}

func (p *Plan) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: p.Namespace, Name: name, Labels: map[string]string{podtemplate.ManagedByLabel: "etcdplan", v1.ClusterLabel: p.Name}}
}

// addMember creates what a member that runs would have left in the API.
func (f *Fleet) addMember(t testing.TB, p *Plan, name string, m *Member, config v1.MemberConfig) {
	record := string(must.Have(json.Marshal(map[string]any{
		"format": 1, "incarnation": name, "clusterID": p.Etcd.id, "memberID": m.id, "config": config, "dataDir": "/var/lib/etcd/data", "served": true,
		"snapshots": []v1.SavedSnapshot{{Location: "snapshots/first.db", ClusterID: p.Etcd.id, Time: metav1.Now(), Revision: 1}},
	}))(t))
	meta := func(suffix string, annotations map[string]string) metav1.ObjectMeta {
		own := p.meta(name + suffix)
		own.Annotations, own.Labels["etcdplan.dev/member"], own.Labels["etcdplan.dev/role"] = annotations, name, "member"
		return own
	}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("8Gi")}
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: meta("", map[string]string{"etcdplan.dev/record": record}), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Resources: corev1.VolumeResourceRequirements{Requests: size}, VolumeName: name,
	}}
	pod := &corev1.Pod{ObjectMeta: meta("-0", map[string]string{"etcdplan.dev/runs": config.Revision + " data"}), Spec: corev1.PodSpec{
		NodeName: name, Containers: []corev1.Container{{Name: podtemplate.Container, Image: "registry.invalid/etcd"}},
	}}
	for _, object := range []client.Object{&corev1.ConfigMap{ObjectMeta: meta("", nil), Data: map[string]string{"record": record}}, pvc, pod} {
		must.Check(t, f.Client.Create(t.Context(), object))
	}
	pvc.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size}
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
		ContainerStatuses: []corev1.ContainerStatus{{
			Name: podtemplate.Container, Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
		}},
	}
	must.Check(t, errors.Join(f.Client.Status().Update(t.Context(), pvc), f.Client.Status().Update(t.Context(), pod)))
}

// AwaitPlan returns once the plan's status is for its current spec, and fits.
func (f *Fleet) AwaitPlan(t testing.TB, p *Plan, fits func(*v1.EtcdLifecyclePlan) bool) {
	t.Helper()
	f.Await(t, func() error {
		var object v1.EtcdLifecyclePlan
		if must.Check(t, f.Client.Get(t.Context(), p.ObjectKey, &object)); object.Status.ObservedGeneration != object.Generation || !fits(&object) {
			return fmt.Errorf("the status of %s is %+v", p.ObjectKey, object.Status)
		}
		return nil
	})
}

// IsReady is for AwaitPlan.
func IsReady(object *v1.EtcdLifecyclePlan) bool { return conditions.IsReady(object) }

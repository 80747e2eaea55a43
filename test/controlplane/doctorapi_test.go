package controlplane

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const system = "etcdplan-system"

// kubeAPI is a real API server that knows a control plane's nodes. No controller runs, so the test writes each status.
type kubeAPI struct {
	*kubeserver.Server
	t      *testing.T
	client client.Client
	// readOnly is a kubeconfig with which any request but a GET fails the test.
	readOnly string
}

func newKubeAPI(t *testing.T) *kubeAPI {
	log.SetLogger(logr.Discard())
	k := &kubeAPI{Server: kubeserver.Start(t, t.TempDir()), t: t, readOnly: filepath.Join(t.TempDir(), "kubeconfig")}
	k.client = must.Have(client.New(k.Config, client.Options{Scheme: kube.Scheme()}))(t)

	proxy := httputil.NewSingleHostReverseProxy(must.Have(url.Parse(k.Config.Host))(t))
	proxy.Transport = must.Have(rest.TransportFor(k.Config))(t)
	front := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		switch {
		case request.Method != http.MethodGet:
			t.Errorf("the command has sent %s %s", request.Method, request.URL)
		case request.URL.Path == "/api/v1/nodes/n1/proxy/stats/summary":
			// The API server proxies nothing to a node on loopback.
			fmt.Fprint(response, `{"pods": [{"podRef": {"name": "store-1-0", "namespace": "default"}, "volume": [{"name": "tls", "availableBytes": 1, "capacityBytes": 1},
				{"name": "data", "pvcRef": {"name": "data-store-1-0"}, "availableBytes": 10485760, "capacityBytes": 1073741824}]}]}`)
		default:
			proxy.ServeHTTP(response, request)
		}
	}))
	t.Cleanup(front.Close)
	config := must.Have(clientcmd.LoadFromFile(k.Kubeconfig))(t)
	config.Clusters["test"].Server, config.Clusters["test"].CertificateAuthorityData = front.URL, nil
	must.Check(t, clientcmd.WriteToFile(*config, k.readOnly))
	return k
}

func (k *kubeAPI) create(object client.Object) {
	k.t.Helper()
	must.Check(k.t, k.client.Create(k.t.Context(), object))
}

// runPod creates a pod that is ready on a node.
func (k *kubeAPI) runPod(namespace, name, node string, template corev1.PodTemplateSpec) {
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	pod.Namespace, pod.Name, pod.Spec.NodeName = namespace, name, node
	k.create(pod)
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	must.Check(k.t, k.client.Status().Update(k.t.Context(), pod))
}

// register does what the node's kubelet does. As in a real cluster, the mirror pod shows the same paths on every node.
func (k *kubeAPI) register(n *node) {
	k.create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Node, Labels: map[string]string{kubeadm.ControlPlaneLabel: ""}}, Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.Address}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: n.serveKubelet()}},
		Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}})
	content := strings.NewReplacer(n.DataDir, "/data/etcd", n.PKIDir, "/etc/kubernetes/pki/etcd").Replace(n.read(n.ManifestsDir, "etcd.yaml"))
	pod := must.Have(manifest.Parse([]byte(content)))(k.t)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.MirrorPodAnnotationKey, "mirror")
	k.runPod(pod.Namespace, "etcd-"+n.Node, n.Node, corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
}

func (k *kubeAPI) taint(nodes []*node, taints string) {
	for _, n := range nodes {
		k.patch(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Node}}, `{"spec": {"taints": [`+taints+`]}}`)
	}
}

func (k *kubeAPI) patch(object client.Object, patch string) {
	must.Check(k.t, k.client.Patch(k.t.Context(), object, client.RawPatch(client.Merge.Type(), []byte(patch))))
}

// install applies config/default, runs an agent on each node, and runs both controller pods on the first node.
func (k *kubeAPI) install(nodes []*node) {
	ctx := k.t.Context()
	for _, resource := range must.Have(krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../config/default"))(k.t).Resources() {
		k.create(&unstructured.Unstructured{Object: must.Have(resource.Map())(k.t)})
	}
	k.Await(k.t, func() error { return k.client.List(ctx, &v1.EtcdLifecyclePlanList{}) })
	manager, agent := &appsv1.Deployment{}, &appsv1.DaemonSet{}
	must.Check(k.t, k.client.Get(ctx, client.ObjectKey{Namespace: system, Name: "etcdplan-manager"}, manager))
	must.Check(k.t, k.client.Get(ctx, client.ObjectKey{Namespace: system, Name: "etcdplan-agent"}, agent))
	for _, n := range nodes {
		container := &agent.Spec.Template.Spec.Containers[0]
		container.Args = append([]string{"agent"}, n.flags()...)
		k.runPod(system, "agent-"+n.Node, n.Node, agent.Spec.Template)
	}
	k.runPod(system, "manager-a", nodes[0].Node, manager.Spec.Template)
	k.runPod(system, "manager-b", nodes[0].Node, manager.Spec.Template)
	k.create(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: metrics.Lease}})
}

// addPlan creates a plan that is Ready, and whose condition BackedUp has this reason.
func (k *kubeAPI) addPlan(namespace, name string, spec v1.EtcdLifecyclePlanSpec, backups string, members ...v1.MemberStatus) {
	plan := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
	plan.Spec.Scaling, plan.Spec.Upgrade.Version = v1.Scaling{Members: 3, Strategy: v1.StrategyHA}, etcdVersion
	k.create(plan)
	plan.Status = v1.EtcdLifecyclePlanStatus{ObservedGeneration: plan.Generation, ClusterID: "1", Members: members, Conditions: []metav1.Condition{
		{Type: "Ready", Status: metav1.ConditionTrue, Reason: v1.ReasonReconciled, Message: "all healthy", LastTransitionTime: metav1.Now()},
		{Type: v1.BackedUpCondition, Status: metav1.ConditionFalse, Reason: backups, Message: "what the controller says", LastTransitionTime: metav1.Now()},
	}}
	must.Check(k.t, k.client.Status().Update(k.t.Context(), plan))
}

func (k *kubeAPI) renewLease() {
	k.patch(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: metrics.Lease}},
		fmt.Sprintf(`{"spec": {"holderIdentity": "manager-a", "renewTime": %s}}`, must.Have(metav1.NowMicro().MarshalJSON())(k.t)))
}

func TestDoctorThroughTheAPIServer(t *testing.T) {
	t.Parallel()
	k := newKubeAPI(t)
	p := newPlane(t, 3)
	nodes, workstation := p.nodes[:3], p.newMachine()
	diagnose := func(code int, arguments ...string) diagnosis {
		t.Helper()
		return workstation.diagnose(code, append(arguments, "--kubeconfig", k.readOnly)...)
	}

	diagnose(1).has(doctor.Problem, doctor.Manifests, "external or hosted etcd", "doctor --pods")
	diagnose(1, "--pods").has(doctor.Problem, doctor.Storage, "no StorageClass")
	nodes[0].diagnose(1, "--kubeconfig", k.readOnly).has(doctor.Skipped, doctor.Nodes, "n1, is not part of the cluster", "`etcdplan doctor --local --manifests-dir=")

	for _, n := range nodes {
		k.register(n)
	}
	k.taint(nodes, `{"key": "dedicated", "value": "etcd", "effect": "NoSchedule"}`)
	nodes[1].expire("server")
	diagnose(1).has(doctor.Problem, doctor.Taints, "n1, n2, n3", "dedicated=etcd:NoSchedule", "manager.tolerations").
		has(doctor.Problem, doctor.Certificates, "n2: server.crt expired").has(doctor.Warning, doctor.Paths, "agent.paths.data=/data/etcd").
		has(doctor.OK, doctor.Versions, "Kubernetes 1.", "etcd "+etcdVersion+" on 3 members").has(doctor.OK, doctor.Manifests, "restarts n1, n2, n3 once").
		has(doctor.OK, doctor.Members, "n1, n2, n3").has(doctor.OK, doctor.Clocks).has(doctor.Skipped, doctor.Nodes, "no agent runs")

	k.taint(nodes, `{"key": "`+kubeadm.ControlPlaneLabel+`", "effect": "NoSchedule"}`)
	must.Check(t, must.Have(p.authority.Issue("n2", []string{nodes[1].Address}))(t).Write(nodes[1].PKIDir, "server"))
	expect(t, "the next step", diagnose(0).has(doctor.OK, doctor.Taints, "3 of 3").Next, "Install etcdplan, and run this command again.")

	// On a node, the command reads the node's own files too.
	nodes[0].diagnose(0, "--kubeconfig", k.readOnly).has(doctor.OK, doctor.FreeSpace, "on n1").has(doctor.Skipped, doctor.Nodes, "n2, n3: ")

	// A node whose etcd is down does not pass for the health of another cluster.
	stranger := p.newMachine()
	stranger.write(stranger.ManifestsDir, "etcd.yaml", strings.NewReplacer(nodes[0].Address+":", stranger.Address+":", nodes[0].DataDir, stranger.DataDir, nodes[0].PKIDir, stranger.PKIDir).
		Replace(nodes[0].read(nodes[0].ManifestsDir, "etcd.yaml")))
	stranger.diagnose(1, "--kubeconfig", k.readOnly).has(doctor.Problem, doctor.Nodes, "is not part of the cluster", "its etcd is not healthy", "`etcdplan doctor --local")

	k.install(nodes)
	diagnose(1).has(doctor.Problem, doctor.Paths, "--data-dir=/data/etcd").has(doctor.Warning, doctor.Controller, "n1: every pod of the controller").
		has(doctor.OK, doctor.Agents, "n1, n2, n3").has(doctor.OK, doctor.Certificates, "12 certificates").has(doctor.OK, doctor.Quorum, "3 of 3")

	// The member of the plan in pods is played by the etcd on n1.
	k.addPlan(system, "control-plane", v1.EtcdLifecyclePlanSpec{StaticPods: &v1.StaticPods{}}, v1.ReasonBackupOnMembersOnly)
	k.addPlan("default", "store", v1.EtcdLifecyclePlanSpec{Pods: &v1.Pods{}}, v1.ReasonBackupFailed, v1.MemberStatus{Name: "store-1", ID: "a1", Healthy: true})
	k.create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "default"}})
	k.runPod("default", "store-1-0", "n1", corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "etcd", Image: "etcd"}}}})
	k.renewLease()
	diagnose(1, "store").has(doctor.Problem, doctor.Backups, "default/store: what the controller says", "backup now --plan store -n default --kubeconfig").
		has(doctor.Problem, doctor.FreeSpace, "default/store-1", "data-store-1-0 has 10.0 MiB free", "spec.pods.storage.size").has(doctor.OK, doctor.Database)

	// The owner of that plan may read only the plan.
	k.create(&rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "plans"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{v1.GroupVersion.Group}, Resources: []string{"etcdlifecycleplans"}, Verbs: []string{"list"}},
	}})
	k.create(&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "plans"},
		RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "plans"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "owner"}},
	})
	asOwner := rest.CopyConfig(k.Config)
	asOwner.Impersonate.UserName = "owner"
	owner := must.Have(client.New(asOwner, client.Options{Scheme: kube.Scheme()}))(t)
	k.Await(t, func() error {
		return owner.List(t.Context(), &v1.EtcdLifecyclePlanList{}, client.InNamespace("default"))
	})
	k.renewLease()
	diagnose(1, "--as=owner").has(doctor.Problem, doctor.Backups, "default/store").has(doctor.Skipped, doctor.Controller, "only the plans", "forbidden")

	nodes[2].cutPower()
	nodes[2].loseData()
	nodes[2].write(nodes[2].StateDir, "journal.json", `{"format": 1, "incarnation": "first", "managed": true, "member": {"hadData": true}}`)
	nodes[0].awaitQuorum()
	k.renewLease()
	diagnose(1, "control-plane").has(doctor.Problem, doctor.Members, "n3: the member's data", "is gone", "etcdplan replace n3 --plan control-plane").
		has(doctor.Problem, doctor.Paths, "n1, n2, n3", "Leave etcd.yaml alone", "agent.paths.data=/data/etcd").
		has(doctor.Problem, doctor.Quorum, "2 of 3").has(doctor.Warning, doctor.Backups, "spec.snapshots.url").offersNoRecovery()

	k.Processes["etcd"].Stop(0)
	diagnose(2).has(doctor.Problem, doctor.APIServer, "etcd has lost its quorum", "as root on a control-plane node")
	nodes[0].diagnose(1, "--kubeconfig", k.readOnly).has(doctor.Problem, doctor.APIServer, "although etcd has a quorum").has(doctor.OK, doctor.Members, "n1")
}

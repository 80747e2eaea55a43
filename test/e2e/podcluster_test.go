//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// hubAddress is the address at which pods reach the test. nodePortAddress is the address at which the test reaches
	// node ports.
	hubAddress, nodePortAddress = "10.77.0.1", "10.77.0.11"
	// The StorageClass "local" allows PVCs to grow, and "fixed" does not.
	growingClass, fixedClass = "local", "fixed"
	volumesDir               = stateDir + "/volumes"
	longestPause             = time.Second
)

// newPodCluster returns a cluster that has three workers with local volumes, and the controller without its agent.
func newPodCluster(t testing.TB) *testCluster {
	t.Helper()
	c := newCluster(t, 1, v36, loopback)
	c.lab("etcd", v35, v37)
	if len(c.workers) == 0 {
		var joining sync.WaitGroup
		for _, name := range []string{"n2", "n3", "n4"} {
			c.workers = append(c.workers, &node{c: c, name: name})
			joining.Go(func() {
				if _, err := execute("", labCommand("join", name, "worker")...); err != nil {
					t.Error(err)
				}
			})
		}
		joining.Wait()
		c.kubectl("", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=120s")
		c.provideVolumes()
	}
	c.lab("load", "bin/etcdplan-controller.tar")
	c.kubectl("", "apply", "-k", "config/standalone")
	c.kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", "deployment/etcdplan-manager")
	return c
}

func (c *testCluster) allNodes() []*node { return slices.Concat(c.nodes, c.workers) }

func (c *testCluster) provideVolumes() {
	c.t.Helper()
	var objects strings.Builder
	for class, count := range map[string]int{growingClass: 24, fixedClass: 2} {
		fmt.Fprintf(&objects, `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: kubernetes.io/no-provisioner,
 volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: %t}
`, class, class == growingClass)
		for _, n := range c.workers {
			var dirs []string
			for i := range count {
				name := fmt.Sprintf("%s-%s-%d", class, n.name, i)
				dirs = append(dirs, path.Join(volumesDir, name))
				fmt.Fprintf(&objects, `---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: %s, capacity: {storage: 8Gi}, accessModes: [ReadWriteOnce], local: {path: %s},
 nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}
`, name, class, dirs[i], n.name)
			}
			n.sh(`mkdir -p "$@"`, dirs...)
		}
	}
	c.kubectl(objects.String(), "create", "-f", "-")
}

// createNamespace creates a namespace that enforces the restricted Pod Security profile, and points c.key at a plan in
// that namespace.
func (c *testCluster) createNamespace(t testing.TB, prefix string) {
	t.Helper()
	c.key = types.NamespacedName{Namespace: fmt.Sprintf("%s-%d", prefix, time.Now().Unix()%100000), Name: "store"}
	c.kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, c.key.Namespace),
		"create", "-f", "-")
}

// deleteNamespace deletes the namespace and its members, which frees CPU time for the next scenario.
func (c *testCluster) deleteNamespace() {
	c.t.Helper()
	c.kubectlInNamespace("delete", "etcdlifecycleplans", "--all")
	c.kubectlInNamespace("delete", "etcdmembers", "--all")
	c.kubectl("", "delete", "namespace", c.key.Namespace, "--wait=false")
	c.kubectlInNamespace("delete", "statefulsets", "--all", "--wait=false")
}

func (c *testCluster) kubectlInNamespace(arguments ...string) string {
	c.t.Helper()
	return c.kubectl("", append([]string{"-n", c.key.Namespace}, arguments...)...)
}

func inPods(changes ...change) spec {
	return newSpec(append([]change{func(s *spec) {
		s.StaticPods, s.Pods = nil, &v1.Pods{Storage: v1.Storage{ClassName: growingClass}, TLS: v1.TLS{ExtraSANs: []string{nodePortAddress}}}
	}}, changes...)...)
}

func oneMember(s *spec) { s.Scaling = v1.Scaling{Members: 1, Strategy: v1.StrategyUnsafe} }

func storage(size, class string) change {
	return func(s *spec) { s.Pods.Storage = v1.Storage{Size: size, ClassName: class} }
}

func template(text string) change {
	return func(s *spec) { s.Pods.Template = &runtime.RawExtension{Raw: []byte(text)} }
}

func ownCA(secret string) change {
	return func(s *spec) { s.Pods.TLS.SecretRef = &v1.SecretReference{Name: secret} }
}

func uploadingTo(url string, keep int32) change {
	return func(s *spec) {
		s.Snapshots = v1.Snapshots{URL: url, SecretRef: &v1.SecretReference{Name: "bucket"}, Keep: keep}
	}
}

func restoring(url string) change {
	return func(s *spec) {
		s.Bootstrap.Snapshot = &v1.Bucket{URL: url, SecretRef: v1.SecretReference{Name: "bucket"}}
	}
}

func (c *testCluster) putSecret(name string, data map[string]string) {
	c.t.Helper()
	secret := map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"name": name}, "stringData": data}
	c.kubectl(string(must.Have(json.Marshal(secret))(c.t)), "-n", c.key.Namespace, "apply", "-f", "-")
}

func (c *testCluster) secret(suffix string) *corev1.Secret {
	c.t.Helper()
	return get(c, c.key.Namespace, c.key.Name+suffix, &corev1.Secret{})
}

// asApplication returns the credentials that an application gets from the client Secret.
func (c *testCluster) asApplication() *tls.Config {
	c.t.Helper()
	data := c.secret("-client").Data
	return must.Have(pki.ParseClientTLS(data["ca.crt"], data["tls.crt"], data["tls.key"]))(c.t)
}

// clientServiceURL exposes the client Service to the test on a node port, and returns its URL.
func (c *testCluster) clientServiceURL() string {
	c.t.Helper()
	c.kubectlInNamespace("patch", "service", c.key.Name+"-client", "-p", `{"spec": {"type": "NodePort"}}`)
	url := fmt.Sprintf("https://%s:%d", nodePortAddress, get(c, c.key.Namespace, c.key.Name+"-client", &corev1.Service{}).Spec.Ports[0].NodePort)
	members := etcd.NewClient(c.asApplication())
	defer members.Close()
	c.within(promptly, func() error {
		return same("the Service leads to a quorum", members.Probe(c.t.Context(), url).HasQuorum, true)
	})
	return url
}

func (c *testCluster) etcdClient() *clientv3.Client {
	c.t.Helper()
	connected := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{c.clientServiceURL()}, TLS: c.asApplication(), Logger: zap.NewNop()}))(c.t)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

// startWriting writes through the client Service until finish is called. finish fails the test if a write was lost.
func (c *testCluster) startWriting() (finish func() rehearsal.Writes) {
	c.t.Helper()
	url := c.clientServiceURL()
	stop := rehearsal.NewWriter(c.asApplication(), func() []string { return []string{url} }).Start(writeInterval)
	end := sync.OnceValue(func() rehearsal.Writes { return stop(context.Background()) })
	c.t.Cleanup(func() { end() })
	return func() rehearsal.Writes {
		c.t.Helper()
		c.clientServiceURL()
		c.expectNoneLost(end())
		c.t.Logf("%+v", end())
		return end()
	}
}

// editWithoutPause changes the plan, waits for Ready, and fails the test if writes paused for more than longestPause.
func (c *testCluster) editWithoutPause(changes ...change) *v1.EtcdLifecyclePlan {
	c.t.Helper()
	finish := c.startWriting()
	c.edit(changes...)
	plan := c.awaitReady()
	c.expectShortPause(finish().LongestPauseMs, longestPause)
	return plan
}

// memberPods returns the members' pods by member name, without the pods that are being deleted.
func (c *testCluster) memberPods() map[string]corev1.Pod {
	c.t.Helper()
	pods := map[string]corev1.Pod{}
	selector := client.MatchingLabels{v1.ClusterLabel: c.key.Name, "etcdplan.dev/role": "member"}
	for _, pod := range list(c, &corev1.PodList{}, client.InNamespace(c.key.Namespace), selector).Items {
		if pod.DeletionTimestamp == nil {
			pods[pod.Labels["etcdplan.dev/member"]] = pod
		}
	}
	return pods
}

// samePods returns a check that no member's container has been started again.
func (c *testCluster) samePods() func() error {
	c.t.Helper()
	running := func() map[string]string {
		ids := map[string]string{}
		for name, pod := range c.memberPods() {
			for _, container := range pod.Status.ContainerStatuses {
				ids[name] = container.ContainerID
			}
		}
		return ids
	}
	before := running()
	return func() error { return same("the members' containers", running(), before) }
}

// probePods asks each pod's etcd directly, so that no test relies on the controller's report.
func (c *testCluster) probePods() map[string]cluster.EndpointStatus {
	c.t.Helper()
	config := c.asApplication()
	config.InsecureSkipVerify = true // no certificate names a pod's address
	members := etcd.NewClient(config)
	defer members.Close()
	statuses := map[string]cluster.EndpointStatus{}
	for name, pod := range c.memberPods() {
		statuses[name] = members.Probe(c.t.Context(), "https://"+pod.Status.PodIP+":2379")
	}
	return statuses
}

// awaitPods waits for exactly count member pods, which must have a quorum and run the version. The client Service must
// lead to exactly those pods.
func (c *testCluster) awaitPods(count int, version string) {
	c.t.Helper()
	c.within(promptly, func() error {
		statuses := c.probePods()
		var voters, served []string
		for name, status := range statuses {
			if status.HasQuorum && len(status.Members) == count && status.Version.String() == version {
				voters = append(voters, name+"-0")
			}
		}
		if len(voters) != count || len(statuses) != count {
			return fmt.Errorf("want %d voters on %s, got %+v", count, version, statuses)
		}
		ofService := client.MatchingLabels{discoveryv1.LabelServiceName: c.key.Name + "-client"}
		for _, slice := range list(c, &discoveryv1.EndpointSliceList{}, client.InNamespace(c.key.Namespace), ofService).Items {
			for _, endpoint := range slice.Endpoints {
				if *endpoint.Conditions.Ready {
					served = append(served, endpoint.TargetRef.Name)
				}
			}
		}
		return same("the Service's pods", sorted(served), sorted(voters))
	})
}

func (c *testCluster) pvc(member string) *corev1.PersistentVolumeClaim {
	c.t.Helper()
	return get(c, c.key.Namespace, member, &corev1.PersistentVolumeClaim{})
}

// volumeOf returns the node and the directory that hold a member's volume.
func (c *testCluster) volumeOf(member string) (*node, string) {
	c.t.Helper()
	name := c.pvc(member).Spec.VolumeName
	nodes := c.allNodes()
	return nodes[slices.IndexFunc(nodes, func(n *node) bool { return strings.Contains(name, "-"+n.name+"-") })], path.Join(volumesDir, name)
}

// stopController scales the controller to zero, and waits until its pods are gone.
func (c *testCluster) stopController() (restore func()) {
	c.t.Helper()
	c.kubectl("", "-n", namespace, "scale", "deployment/etcdplan-manager", "--replicas=0")
	c.eventually(func() error {
		return same("controller pods", len(list(c, &corev1.PodList{}, client.InNamespace(namespace)).Items), 0)
	})
	return func() {
		c.kubectl("", "-n", namespace, "scale", "deployment/etcdplan-manager", "--replicas=2")
		c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", "deployment/etcdplan-manager")
	}
}

// contents returns every key and value in etcd, and etcd's revision.
func (c *testCluster) contents() (map[string]string, int64) {
	c.t.Helper()
	all := must.Have(c.etcdClient().Get(c.t.Context(), "", clientv3.WithPrefix()))(c.t)
	contents := map[string]string{}
	for _, pair := range all.Kvs {
		contents[string(pair.Key)] = string(pair.Value)
	}
	return contents, all.Header.Revision
}

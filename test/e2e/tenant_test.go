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
	etcdcluster "github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// hubAddress is the test's own, as pods see it, and frontAddress is where it reaches node ports.
	hubAddress, frontAddress = "10.77.0.1", "10.77.0.11"
	// The class "local" lets claims grow, and "fixed" does not.
	growingClass, fixedClass = "local", "fixed"
	volumesDir               = stateDir + "/volumes"
	longestPause             = time.Second
)

// newPodCluster has three workers with local volumes, and the controller without its agent.
func newPodCluster(t testing.TB) *cluster {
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

func (c *cluster) allNodes() []*node { return slices.Concat(c.nodes, c.workers) }

func (c *cluster) provideVolumes() {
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

// enter makes a namespace that enforces the restricted profile, and turns to a plan in it.
func (c *cluster) enter(t testing.TB, prefix string) {
	t.Helper()
	c.key = types.NamespacedName{Namespace: fmt.Sprintf("%s-%d", prefix, time.Now().Unix()%100000), Name: "store"}
	c.kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, c.key.Namespace),
		"create", "-f", "-")
}

// leave frees the two cores for the next scenario.
func (c *cluster) leave() {
	c.t.Helper()
	c.inside("delete", "etcdlifecycleplans", "--all")
	c.inside("delete", "etcdmembers", "--all")
	c.kubectl("", "delete", "namespace", c.key.Namespace, "--wait=false")
	c.inside("delete", "statefulsets", "--all", "--wait=false")
}

func (c *cluster) inside(arguments ...string) string {
	c.t.Helper()
	return c.kubectl("", append([]string{"-n", c.key.Namespace}, arguments...)...)
}

func inPods(changes ...change) spec {
	return newSpec(append([]change{func(s *spec) {
		s.StaticPods, s.Pods = nil, &v1.Pods{Storage: v1.Storage{ClassName: growingClass}, TLS: v1.TLS{ExtraSANs: []string{frontAddress}}}
	}}, changes...)...)
}

func alone(s *spec) { s.Scaling = v1.Scaling{Members: 1, Strategy: v1.StrategyUnsafe} }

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

func (c *cluster) putSecret(name string, data map[string]string) {
	c.t.Helper()
	secret := map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"name": name}, "stringData": data}
	c.kubectl(string(must.Have(json.Marshal(secret))(c.t)), "-n", c.key.Namespace, "apply", "-f", "-")
}

func (c *cluster) secret(suffix string) *corev1.Secret {
	c.t.Helper()
	return get(c, c.key.Namespace, c.key.Name+suffix, &corev1.Secret{})
}

// asApplication has what the client Secret gives.
func (c *cluster) asApplication() *tls.Config {
	c.t.Helper()
	data := c.secret("-client").Data
	return must.Have(pki.ParseClientTLS(data["ca.crt"], data["tls.crt"], data["tls.key"]))(c.t)
}

// front is the client Service, which a node port opens to the test.
func (c *cluster) front() string {
	c.t.Helper()
	c.inside("patch", "service", c.key.Name+"-client", "-p", `{"spec": {"type": "NodePort"}}`)
	url := fmt.Sprintf("https://%s:%d", frontAddress, get(c, c.key.Namespace, c.key.Name+"-client", &corev1.Service{}).Spec.Ports[0].NodePort)
	members := etcd.NewClient(c.asApplication())
	defer members.Close()
	c.within(promptly, func() error {
		return same("the Service leads to a quorum", members.Probe(c.t.Context(), url).HasQuorum, true)
	})
	return url
}

func (c *cluster) etcdClient() *clientv3.Client {
	c.t.Helper()
	connected := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{c.front()}, TLS: c.asApplication(), Logger: zap.NewNop()}))(c.t)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

// startWriting goes through the Service until finish, which fails the test if a write was lost.
func (c *cluster) startWriting() (finish func() rehearsal.Writes) {
	c.t.Helper()
	url := c.front()
	stop := rehearsal.NewWriter(c.asApplication(), func() []string { return []string{url} }).Start(writeInterval)
	end := sync.OnceValue(func() rehearsal.Writes { return stop(context.Background()) })
	c.t.Cleanup(func() { end() })
	return func() rehearsal.Writes {
		c.t.Helper()
		c.front()
		c.expectNoneLost(end())
		c.t.Logf("%+v", end())
		return end()
	}
}

// unnoticed makes a change that clients must not feel.
func (c *cluster) unnoticed(changes ...change) *v1.EtcdLifecyclePlan {
	c.t.Helper()
	finish := c.startWriting()
	c.edit(changes...)
	plan := c.awaitReady()
	if pause := time.Duration(finish().LongestPauseMs) * time.Millisecond; pause > longestPause {
		c.t.Errorf("writes paused for %s, which is over %s", pause, longestPause)
	}
	return plan
}

// memberPods are by member, and leave out those that are being deleted.
func (c *cluster) memberPods() map[string]corev1.Pod {
	c.t.Helper()
	pods := map[string]corev1.Pod{}
	ours := client.MatchingLabels{v1.ClusterLabel: c.key.Name, "etcdplan.dev/role": "member"}
	for _, pod := range list(c, &corev1.PodList{}, client.InNamespace(c.key.Namespace), ours).Items {
		if pod.DeletionTimestamp == nil {
			pods[pod.Labels["etcdplan.dev/member"]] = pod
		}
	}
	return pods
}

// samePods returns a check that no member's container has been started again.
func (c *cluster) samePods() func() error {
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

// askPods goes to each etcd itself, so that no test takes the controller's word.
func (c *cluster) askPods() map[string]etcdcluster.EndpointStatus {
	c.t.Helper()
	config := c.asApplication()
	config.InsecureSkipVerify = true // no certificate names a pod's address
	members := etcd.NewClient(config)
	defer members.Close()
	answers := map[string]etcdcluster.EndpointStatus{}
	for name, pod := range c.memberPods() {
		answers[name] = members.Probe(c.t.Context(), "https://"+pod.Status.PodIP+":2379")
	}
	return answers
}

// awaitPods also requires that the Service holds exactly them, and that no other pod is left.
func (c *cluster) awaitPods(count int, version string) {
	c.t.Helper()
	c.within(promptly, func() error {
		answers := c.askPods()
		var voters, served []string
		for name, answer := range answers {
			if answer.HasQuorum && len(answer.Members) == count && answer.Version.String() == version {
				voters = append(voters, name+"-0")
			}
		}
		if len(voters) != count || len(answers) != count {
			return fmt.Errorf("want %d voters on %s, got %+v", count, version, answers)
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

func (c *cluster) claim(member string) *corev1.PersistentVolumeClaim {
	c.t.Helper()
	return get(c, c.key.Namespace, member, &corev1.PersistentVolumeClaim{})
}

// volumeOf is a member's directory on its node.
func (c *cluster) volumeOf(member string) (*node, string) {
	c.t.Helper()
	name := c.claim(member).Spec.VolumeName
	nodes := c.allNodes()
	return nodes[slices.IndexFunc(nodes, func(n *node) bool { return strings.Contains(name, "-"+n.name+"-") })], path.Join(volumesDir, name)
}

// withoutManager returns once it is gone.
func (c *cluster) withoutManager() (restore func()) {
	c.t.Helper()
	c.kubectl("", "-n", namespace, "scale", "deployment/etcdplan-manager", "--replicas=0")
	c.eventually(func() error {
		return same("managers", len(list(c, &corev1.PodList{}, client.InNamespace(namespace)).Items), 0)
	})
	return func() {
		c.kubectl("", "-n", namespace, "scale", "deployment/etcdplan-manager", "--replicas=2")
		c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", "deployment/etcdplan-manager")
	}
}

// contents are every key and value, with the revision.
func (c *cluster) contents() (map[string]string, int64) {
	c.t.Helper()
	all := must.Have(c.etcdClient().Get(c.t.Context(), "", clientv3.WithPrefix()))(c.t)
	contents := map[string]string{}
	for _, pair := range all.Kvs {
		contents[string(pair.Key)] = string(pair.Value)
	}
	return contents, all.Header.Revision
}

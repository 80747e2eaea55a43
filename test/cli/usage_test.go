package cli

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/daemon"
	"github.com/etcdplan/etcdplan/internal/usage"
	"github.com/etcdplan/etcdplan/test/must"
)

type measured struct {
	usage.Report
	Advice []struct{ Action string }
}

func (u *user) usage(args ...string) (m measured) {
	u.t.Helper()
	r := u.run(0, append([]string{"usage", "-o", "json"}, args...)...)
	u.check(json.Unmarshal([]byte(r.stdout), &m))
	for _, unwanted := range []string{"null", "private", "xxxx"} {
		u.expect("the output has "+unwanted, strings.Contains(r.stdout+r.stderr, unwanted), false)
	}
	return m
}

func (m measured) of(prefix string) usage.Prefix {
	if i := slices.IndexFunc(m.Prefixes, func(one usage.Prefix) bool { return one.Prefix == prefix }); i >= 0 {
		return m.Prefixes[i]
	}
	return usage.Prefix{}
}

func TestUsageOfAFullDatabase(t *testing.T) {
	t.Parallel()
	const quota, live = 8 << 20, "--kubeconfig=held/kubeconfig"
	u := newUser(t).withoutCloud()
	u.env = append(u.env, "KUBECONFIG="+u.write("empty", ""), "KUBERNETES_SERVICE_HOST=")
	h := u.hold(u.plan("a.yaml", lone, on35, fmt.Sprintf("flags: {quota-backend-bytes: %d}", quota), "defragmentation: {policy: Never}",
		"snapshots: {url: 's3://backups/etcd', secretRef: {name: bucket}}"))
	client, value := h.client(), strings.Repeat("x", 30_000)
	defer func() { _ = client.Close() }()

	events := usage.Prefix{Prefix: "/registry/events/", Resource: "events"}
	for i := range 70 {
		key := fmt.Sprintf("/registry/events/team-%d/private-%d", i%2, i)
		must.Have(client.Put(t.Context(), key, value))(t)
		events.Add(usage.Amount{Keys: 1, Bytes: int64(len(key) + len(value))})
	}
	must.Have(client.Put(t.Context(), "/\x1b\xff/private", ""))(t)
	must.Have(client.Put(t.Context(), "/gone/private", "1"))(t)
	must.Have(client.Delete(t.Context(), "/gone/private"))(t)
	u.eventually("NOSPACE", func() bool {
		_, err := client.Put(t.Context(), "/counter/private", value)
		return errors.Is(err, rpctypes.ErrNoSpace)
	})
	counter := must.Have(client.Get(t.Context(), "/counter/private"))(t)
	status := must.Have(client.Status(t.Context(), client.Endpoints()[0]))(t)

	m := u.usage(live)
	u.expect("the largest prefix", m.Prefixes[0], events)
	u.expect("odd bytes", m.of(`/\x1b\xff/`).Keys, 1)
	u.expect("the quota and the alarm", []any{m.Quota, m.NoSpace, m.Bytes >= status.DbSize}, []any{quota, true, true})
	u.expect("the advice", m.Advice, "[{Compact} {Defragment} {DisarmAlarm}]")
	u.expect("a namespace", u.usage(live, "--depth=2").of("/registry/events/team-1/").Keys, 35)
	text := u.run(0, "usage", live).stdout
	t.Log(text)
	u.expectText(text, "of the quota of 8.0 MiB", "NOSPACE", "Old revisions and overhead", "RESOURCE")

	node := h.asNode()
	u.expect("on a node", u.usage(append(node, "--local")...).Prefixes, m.Prefixes)
	u.expect("on a node with no kubeconfig", u.usage(node...).Prefixes, m.Prefixes)
	u.expectText(u.run(2, "usage", "--local", "--manifests-dir=nowhere").stderr, "on a control-plane node")
	for runtime, spec := range map[string]v1.EtcdLifecyclePlanSpec{"pods": {Pods: &v1.Pods{}}, "a control plane": {StaticPods: &v1.StaticPods{}}} {
		u.expect(runtime, u.usage("--server="+h.kubernetes(spec, node), "--certificate-authority=api.crt", "--token=test").Prefixes, m.Prefixes)
	}

	h.saveSnapshot(client, "full.db")
	file := u.usage("full.db")
	u.expect("in a snapshot, the events", file.of(events.Prefix), events)
	u.expect("the largest prefix", []any{file.Prefixes[0].Prefix, file.Prefixes[0].Keys, file.Prefixes[0].OldRevisions}, []any{"/counter/", 1, counter.Kvs[0].Version - 1})
	u.expect("a deleted key", []int64{file.of("/gone/").Keys, file.of("/gone/").OldRevisions}, []int64{0, 2})
	u.expect("the advice", file.Advice, m.Advice)
	t.Log(u.run(0, "usage", "full.db").stdout)

	u.eventually("the backup of the last write", func() bool {
		ranges := u.list("held/backups").Ranges
		return len(ranges) > 0 && ranges[len(ranges)-1].ToRevision >= counter.Kvs[0].ModRevision
	})
	u.expect("in the backups", u.usage("held/backups").of("/counter/"), file.of("/counter/"))
	u.expect("at an earlier point", u.usage("held/backups", fmt.Sprint("--revision=", counter.Kvs[0].CreateRevision)).of("/counter/").OldRevisions, 0)

	must.Have(client.Compact(t.Context(), counter.Header.Revision, clientv3.WithCompactPhysical()))(t)
	h.saveSnapshot(client, "compacted.db")
	file = u.usage("compacted.db")
	u.expect("after a compaction", []any{file.Total.OldRevisions, file.BytesInUse < file.Bytes/2, file.Advice}, []any{0, true, "[{Defragment} {DisarmAlarm}]"})

	u.expectText(u.run(2, "usage", "a.yaml").stderr, "snapshot")
	u.expectText(u.run(2, "usage", "--time=10m").stderr, "need a SOURCE")
	u.expectText(u.run(2, "usage", "full.db", "--depth=0").stderr, "--depth must be")
	scratch := must.Have(filepath.Glob(filepath.Join(u.dir, "tmp", "etcdplan-scratch-*")))(t)
	u.expect("copies of the database", scratch, "[]")
}

func (h held) saveSnapshot(client *clientv3.Client, name string) {
	snapshot := must.Have(client.SnapshotWithVersion(h.t.Context()))(h.t).Snapshot
	h.write(name, string(must.Have(io.ReadAll(snapshot))(h.t)))
	h.check(snapshot.Close())
}

// asNode gives the first member the files that it would have on a kubeadm node, and returns the flags that name them.
func (h held) asNode() []string {
	for from, to := range map[string]string{"ca.crt": "ca.crt", "client.crt": "healthcheck-client.crt", "client.key": "healthcheck-client.key"} {
		h.write("node/pki/"+to, h.read("held/pki/"+from))
	}
	h.write("node/manifests/etcd.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: etcd}\nspec:\n  containers:\n"+
		"  - {name: etcd, image: etcd, command: [etcd, '--advertise-client-urls="+h.members()[0].ClientURL+"']}\n")
	return []string{"--manifests-dir=" + filepath.Join(h.dir, "node/manifests"), "--pki-dir", filepath.Join(h.dir, "node/pki")}
}

// kubernetes serves what the command needs of an API server, for a plan whose member main-1 is the rehearsal's first
// member. The plan's other member is gone. It returns the server's URL, and saves its certificate as api.crt.
func (h held) kubernetes(spec v1.EtcdLifecyclePlanSpec, agentArgs []string) string {
	mux, clientURL := http.NewServeMux(), h.members()[0].ClientURL
	serve := func(path string, object any) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(object)
		})
	}
	group := "/apis/" + v1.GroupVersion.String()
	serve(group+"/etcdlifecycleplans", v1.EtcdLifecyclePlanList{Items: []v1.EtcdLifecyclePlan{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "main"}, Spec: spec,
		Status: v1.EtcdLifecyclePlanStatus{Members: []v1.MemberStatus{{Name: "gone", Healthy: true}, {Name: "main-1", ClientURL: clientURL}}},
	}}})
	serve(group+"/namespaces/ns/etcdmembers", v1.EtcdMemberList{})
	serve("/api/v1/namespaces/ns/secrets/main-client", corev1.Secret{Data: map[string][]byte{
		"ca.crt": []byte(h.read("held/pki/ca.crt")), "tls.crt": []byte(h.read("held/pki/client.crt")), "tls.key": []byte(h.read("held/pki/client.key")),
	}})
	serve("/api/v1/namespaces/ns/pods", corev1.PodList{Items: []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "agent"}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
		Spec: corev1.PodSpec{NodeName: "main-1", Containers: []corev1.Container{{Name: "agent", Args: append([]string{"agent"}, agentArgs...)}}},
	}}})

	mux.HandleFunc("POST /api/v1/namespaces/ns/pods/main-1-0/portforward", func(w http.ResponseWriter, r *http.Request) {
		upgrade(w, r, "portforward.k8s.io", func(stream httpstream.Stream) {
			defer func() { _ = stream.Close() }()
			if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
				return
			}
			if member, err := net.Dial("tcp", strings.TrimPrefix(clientURL, "https://")); err == nil {
				go func() {
					_, _ = io.Copy(member, stream)
					_ = member.Close()
				}()
				_, _ = io.Copy(stream, member)
			}
		})
	})
	mux.HandleFunc("POST /api/v1/namespaces/ns/pods/agent/exec", func(w http.ResponseWriter, r *http.Request) {
		upgrade(w, r, "v4.channel.k8s.io", func(stream httpstream.Stream) {
			defer func() { _ = stream.Close() }()
			if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeStdout {
				command := daemon.Command()
				command.SetArgs(r.URL.Query()["command"][1:])
				command.SetOut(stream)
				h.expect("the command in the agent's pod", command.ExecuteContext(h.t.Context()), nil)
			}
		})
	})

	server := httptest.NewTLSServer(mux)
	h.t.Cleanup(server.Close)
	h.write("api.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server.URL
}

// upgrade switches a request to SPDY, and handles each of its streams until the client leaves.
func upgrade(w http.ResponseWriter, r *http.Request, protocol string, handle func(httpstream.Stream)) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			handle(stream)
		}()
		return nil
	})
	if connection != nil {
		<-connection.CloseChan()
	}
}

package install

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/metadata"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

// planted maps each secret to its place.
type planted map[string]string

// in returns a new secret. It has only small letters, so that neither its form nor its surroundings give it away.
func (p planted) in(place string) string {
	secret := strings.Map(func(r rune) rune { return 'a' + r%26 }, rand.Text()[:14])
	p[secret] = place
	return secret
}

var plantMark = regexp.MustCompile(`@@[^@]+@@`)

// fill puts a new secret in place of each @@PLACE@@.
func (p planted) fill(text string) string {
	return plantMark.ReplaceAllStringFunc(text, func(mark string) string { return p.in(strings.Trim(mark, "@")) })
}

// search is a text, in the forms in which secrets are looked for.
type search struct{ lower, unfolded string }

func newSearch(text string) search {
	return search{strings.ToLower(text), strings.NewReplacer("\n", "", `\n`, "", " ", "", "-", "+", "_", "/").Replace(text)}
}

// finds reports whether the text holds a secret, in any case, in hexadecimal, or anywhere in a string in base64.
func (s search) finds(secret string) bool {
	if strings.Contains(s.lower, secret) || strings.Contains(s.lower, hex.EncodeToString([]byte(secret))) {
		return true
	}
	// One of the first three bytes begins a group of three.
	for skip := range 3 {
		whole := secret[skip:]
		if strings.Contains(s.unfolded, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3]))) {
			return true
		}
	}
	return false
}

func TestAnEncodedSecretIsFound(t *testing.T) {
	secret := planted{}.in("anywhere")
	for _, before := range []string{"", "a", "ab"} {
		data := []byte(before + secret + "!")
		for _, encoded := range []string{base64.StdEncoding.EncodeToString(data), base64.RawURLEncoding.EncodeToString(data), hex.EncodeToString(data), string(bytes.ToUpper(data))} {
			if text := newSearch(encoded); !text.finds(secret) || text.finds(planted{}.in("elsewhere")) {
				t.Errorf("the search is wrong about %s", encoded)
			}
		}
	}
}

// etcdLog returns the log of a real etcd that finds every request slow. The secrets in logged are sure to be in that log.
// etcd gets those in offered too, and may log them.
func (e env) etcdLog(t *testing.T, version, format string, logged, offered planted) string {
	dir, ports := t.TempDir(), freeports.Reserve(t, 2)
	clientURL, peerURL := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	cmd := exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t),
		"--data-dir="+filepath.Join(dir, "data"), "--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
		"--heartbeat-interval=10", "--election-timeout=100", "--bcrypt-cost=4", "--unsafe-no-fsync",
		"--log-level=debug", "--log-format="+format, "--warning-apply-duration=1ns", "--warning-unary-request-duration=1ns",
		"--initial-cluster-token="+logged.in("etcd's cluster token"))
	cmd.Env = []string{"ETCD_DISTRIBUTED_TRACING_SERVICE_NAME=" + logged.in("a variable of etcd"), "ETCD_PASSWORD=" + offered.in("a variable that etcd does not know")}
	log := must.Have(os.Create(filepath.Join(dir, "log")))(t)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	process := must.Have(child.Start(cmd))(t)
	defer process.Stop(0)

	ctx, config := t.Context(), clientv3.Config{Endpoints: []string{clientURL}, Logger: zap.NewNop()}
	etcd := must.Have(clientv3.New(config))(t)
	defer func() { _ = etcd.Close() }()
	key := "/registry/secrets/default/" + logged.in("a key in a slow put")
	e.Await(t, func() error {
		_, err := etcd.Put(ctx, key, offered.in("a stored value"))
		return err
	})
	must.Have(etcd.Get(ctx, logged.in("a key in a slow range"), clientv3.WithPrefix()))(t)
	must.Have(etcd.Txn(ctx).If(clientv3.Compare(clientv3.Value(logged.in("a key in a slow comparison")), "=", offered.in("a compared value"))).
		Else(clientv3.OpPut(logged.in("a key in a slow transaction"), offered.in("a value in a transaction"))).Commit())(t)
	must.Have(etcd.Delete(ctx, logged.in("a deleted key")))(t)
	must.Have(etcd.UserAdd(ctx, "root", offered.in("root's password")))(t)
	must.Have(etcd.UserGrantRole(ctx, "root", "root"))(t)
	must.Have(etcd.RoleAdd(ctx, "reader"))(t)
	must.Have(etcd.RoleGrantPermission(ctx, "reader", logged.in("a key in a permission"), "", clientv3.PermissionType(clientv3.PermRead)))(t)
	must.Have(etcd.AuthEnable(ctx))(t)
	if _, err := etcd.Get(metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, offered.in("a wrong token")+".1"), key); err == nil {
		t.Fatal("etcd accepts a wrong token")
	}
	return string(must.Have(os.ReadFile(log.Name()))(t))
}

// oddLog has the lines that real etcd does not write on demand.
const oddLog = `+ export PASSWORD=@@a wrapper's trace@@
@@a line of its own@@
{"level":"warn","msg":"failed to apply request","request":"put:<key:\"@@a key in a failed request@@\" value:\"@@a value in a failed request@@\" >","error":"etcdserver: no space"}
{"level":"info","msg":"trace[1] range","detail":"{range_begin:@@a key in a trace@@; }","steps":["@@a step of a trace@@"],"@@a field's name@@":1}
{"level":"warn","msg":"cannot read @@a message@@","error":"bad key \"@@an error@@\"","token":"@@a field named token@@","nested":{"name":"@@a nested field@@"}}
{"level":"ERROR","msg":"Reconciler error","err":"Get \"https://user:@@a password in a logged URL@@@example.com/hook/@@a path in a logged URL@@?sig=@@a query in a logged URL@@\": connection refused"}
{"level":"info","msg":"cut off","name":"@@half a line@@
panic: cannot decode @@a panic@@

goroutine 1 [running]:
go.etcd.io/bbolt.(*Tx).Commit(0xc000123456, @@an argument in a stack trace@@)
	go.etcd.io/bbolt@v1.4.3/tx.go:170 +0x45
`

// plantedPlans are two plans with their journal and members. The control plane's plan is in the controller's namespace.
const plantedPlans = `
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: store
  namespace: default
  labels: {team: "@@a plan's label@@"}
  annotations:
    note: "@@a plan's annotation@@"
    kubectl.kubernetes.io/last-applied-configuration: '{"spec": {"name": "@@the last applied plan@@"}}'
    etcdplan.dev/snapshot-request: "@@a request for a snapshot@@"
spec:
  scaling: {members: 3}
  upgrade: {version: 3.6.17}
  flags:
    snapshot-count: 12345
    log-level: debug
    distributed-tracing-service-name: "@@a flag of etcd@@"
    distributed-tracing-address: "user:@@a password in a flag@@@collector:4317"
    some-new-flag: "@@an unknown flag@@"
    another-flag: leader learner voter
  snapshots: {url: "s3://backups/etcd?endpoint=https://@@a user in a bucket's endpoint@@@s3.example.com", secretRef: {name: bucket}}
  pods:
    template:
      metadata: {annotations: {vault: "@@a template's annotation@@"}}
      spec:
        containers:
        - name: etcd
          env:
          - {name: GOGC, value: "75"}
          - {name: HARMLESS, value: "@@a template's variable@@"}
          - {name: HTTPS_PROXY, value: "http://me:@@a proxy's password@@ and more@proxy.example.com:3128"}
status:
  phase: Upgrading
  snapshot: "https://account.example.com/etcd?sig=@@a signed URL@@"
  warnings: ["the largest prefixes are /@@a prefix of keys@@/ (1.0 GiB), /registry/events/ (5 MiB)"]
  members: [{name: store-1, id: 8e9e05c52164694d, healthy: false, learner: false, leader: false, message: "@@a member's message@@"}]
  conditions:
  - type: Ready
    status: "False"
    reason: QuorumAtRisk
    lastTransitionTime: "2030-01-01T00:00:00Z"
    message: "store-1 does not answer: invalid value @@a flag's value in a condition@@, or leader learner voter"
---
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata: {name: control-plane, namespace: etcdplan-system}
spec: {staticPods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17}}
---
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdJournal
metadata:
  name: store
  namespace: default
  annotations:
    etcdplan.dev/kept-plan: '{"flags": {"x": "@@a kept plan@@"}}'
spec:
  clusterID: cdf818194e3a8c32
  baseline:
    revision: 81c686525033
    version: 3.6.17
    flags: {x: "@@a journal's flag@@"}
    template: '{"spec": {"containers": [{"name": "etcd", "env": [{"name": "A", "value": "@@a journal''s template@@"}]}]}}'
---
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdMember
metadata: {name: cp1, namespace: etcdplan-system, labels: {etcdplan.dev/cluster: control-plane}}
spec:
  signingRequest: "@@a signing request@@"
  adoptedFlags: {auth-token: "jwt,priv-key=@@an adopted flag@@", initial-cluster-token: "@@an adopted token@@"}
status:
  lastExit: "panic: @@a member's last words@@"
  error: "cannot read /etc/kubernetes/manifests/etcd.yaml: @@a member's error@@"
  signed: {certificate: "@@a signed certificate@@"}
`

// plantedPod is a pod, with its name, its namespace and its labels left open.
const plantedPod = `
apiVersion: v1
kind: Pod
metadata:
  name: %s
  namespace: %s
  labels: {%s, owner: "@@a pod's label@@"}
  annotations: {sidecar: "@@a pod's annotation@@", etcdplan.dev/last-words: "@@the last words on a pod@@"}
spec:
  nodeName: cp1
  containers:
  - name: main
    image: registry.example.com/etcd:3.6.17
    command: [etcd, --data-dir=/var/lib/etcd, "--initial-cluster-token=@@a token on a command line@@", --password, "@@a separate argument@@",
      "--initial-cluster=a=https://u:@@a password in a list of URLs@@@192.0.2.1:2380,b=https://192.0.2.2:2380"]
    args: [sh, -c, "TOKEN=@@a script@@ exec etcd"]
    env: [{name: AWS_SECRET_ACCESS_KEY, value: "@@a pod's variable@@"}]
    ports: [{name: http, containerPort: 8080}]
    livenessProbe:
      httpGet: {port: 2381, path: "/health?key=@@a probe's query@@", httpHeaders: [{name: X-Key, value: "@@a probe's header@@"}]}
    readinessProbe:
      exec: {command: [etcdctl, "--user=root:@@a probe's command@@"]}
  volumes:
  - {name: keys, csi: {driver: vault.example.com, volumeAttributes: {name: "@@a volume's attribute@@"}}}
status:
  phase: Running
  containerStatuses:
  - name: main
    image: registry.example.com/etcd:3.6.17
    restartCount: 1
    state: {running: {}}
    lastState: {terminated: {exitCode: 2, reason: Error, message: "@@a termination message@@"}}
`

const plantedOthers = `
apiVersion: v1
kind: Node
metadata:
  name: cp1
  labels: {node-role.kubernetes.io/control-plane: ""}
  annotations: {cloud: "@@a node's annotation@@"}
spec: {taints: [{key: dedicated, value: "@@a taint's value@@", effect: NoSchedule}]}
---
apiVersion: v1
kind: Event
metadata: {name: store.1, namespace: default, annotations: {trace: "@@an Event's annotation@@"}}
involvedObject: {kind: EtcdLifecyclePlan, namespace: default, name: store}
reason: MemberFailed
type: Warning
message: "store-1 has exited: @@an Event's message@@; Authorization: Bearer @@a header in an Event@@"
---
apiVersion: v1
kind: Event
metadata: {name: shop.1, namespace: default}
involvedObject: {kind: Pod, namespace: default, name: someone-elses-shop}
reason: Pulled
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: etcdplan-manager, namespace: etcdplan-system, annotations: {note: "@@a Lease's annotation@@"}}
---
apiVersion: v1
kind: Service
metadata: {name: store-client, namespace: default, labels: {etcdplan.dev/cluster: store}, annotations: {balancer: "@@a Service's annotation@@"}}
spec: {clusterIP: None}
`

const plantedMetrics = `# TYPE etcdplan_agent_cure gauge
etcdplan_agent_cure{node="cp1",reason="DataTooLarge",message="the largest prefix is /@@a prefix in a metric@@/"} 1
# TYPE etcdplan_member_database_bytes gauge
etcdplan_member_database_bytes{plan="store",plan_namespace="default"} 8.589934593e+09
# TYPE other gauge
other{url="@@another metric@@"} 1
`

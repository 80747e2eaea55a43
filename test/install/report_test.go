package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

// reportEnv is a cluster and a node with secrets everywhere.
type reportEnv struct {
	env
	// read are the secrets that the command is sure to read. Those in unread lie beside them.
	read, unread planted
	node         string
	// front serves the API, and the logs and the metrics that would come from a kubelet.
	front *httptest.Server

	mu sync.Mutex
	// seen holds every request and every answer, and the files of the node that the command opens.
	seen strings.Builder
}

func newReportEnv(t *testing.T) *reportEnv {
	e := &reportEnv{env: newEnv(t), read: planted{}, unread: planted{}, node: t.TempDir()}
	e.install(t, build(t, "default")...)
	for _, namespace := range []string{"default", "kube-system", "etcdplan-system"} {
		must.Check(t, e.client.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}))
	}
	e.create(t, e.read.fill(plantedPlans), e.read.fill(plantedOthers),
		e.read.fill(fmt.Sprintf(plantedPod, "store-1-0", "default", "etcdplan.dev/cluster: store")),
		e.read.fill(fmt.Sprintf(plantedPod, "etcd-cp1", "kube-system", "component: etcd")),
		e.read.fill(fmt.Sprintf(plantedPod, "etcdplan-manager-a", "etcdplan-system", "app.kubernetes.io/name: etcdplan, app.kubernetes.io/component: manager")),
		e.unread.fill(fmt.Sprintf(plantedPod, "shop", "default", "app: shop")),
		e.unread.fill(`{apiVersion: v1, kind: Secret, metadata: {name: bucket, namespace: default, labels: {etcdplan.dev/cluster: store}}, stringData: {key: "@@a Secret@@"}}`))

	offered := planted{}
	inJSON := e.etcdLog(t, "3.7.4", "json", e.read, offered) + e.read.fill(oddLog)
	inConsole := e.etcdLog(t, "3.6.17", "console", e.read, offered)
	maps.Copy(e.unread, offered)
	e.plantOnNode(t, inJSON)

	api := httputil.NewSingleHostReverseProxy(must.Have(url.Parse(e.Config.Host))(t))
	api.Transport = must.Have(rest.TransportFor(e.Config))(t)
	page := e.read.fill(plantedMetrics)
	e.front = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		r.Header.Del("Authorization")
		r.Header.Del("Accept-Encoding")
		switch {
		case r.Header.Get("Impersonate-User") != "":
			api.ServeHTTP(answer, r)
		case strings.HasSuffix(r.URL.Path, "/log") && r.FormValue("previous") == "true":
			fmt.Fprint(answer, inConsole)
		case strings.HasSuffix(r.URL.Path, "/log"):
			fmt.Fprint(answer, inJSON)
		case strings.HasSuffix(r.URL.Path, "/etcdplan-manager-a:8080/proxy/metrics"):
			fmt.Fprint(answer, page)
		default:
			api.ServeHTTP(answer, r)
		}
		e.mu.Lock()
		fmt.Fprintln(&e.seen, r.Method, r.URL, answer.Body)
		e.mu.Unlock()
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		fmt.Fprint(w, answer.Body)
	}))
	t.Cleanup(e.front.Close)
	return e
}

// create creates objects, each with its status.
func (e env) create(t *testing.T, texts ...string) {
	t.Helper()
	for document := range strings.SplitSeq(strings.Join(texts, "\n---\n"), "\n---\n") {
		created := &unstructured.Unstructured{Object: parse(t, document)}
		status := created.Object["status"]
		if must.Check(t, e.client.Create(t.Context(), created)); status != nil {
			created.Object["status"] = status
			must.Check(t, e.client.Status().Update(t.Context(), created))
		}
	}
}

func (e *reportEnv) plantOnNode(t *testing.T, log string) {
	write := func(file, content string) {
		must.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(e.node, file)), 0o700))
		must.Check(t, os.WriteFile(filepath.Join(e.node, file), []byte(content), 0o600))
	}
	manifest := func() string { return e.read.fill(fmt.Sprintf(plantedPod, "etcd", "kube-system", "component: etcd")) }
	encoded := func() string { return base64.StdEncoding.EncodeToString([]byte(manifest())) }
	var framed strings.Builder
	for line := range strings.Lines(log) {
		framed.WriteString("2030-01-01T00:00:00Z stderr F " + line)
	}
	for file, content := range map[string]string{
		"manifests/etcd.yaml":              manifest(),
		"manifests/kube-apiserver.yaml":    e.read.fill("spec: [@@a manifest that is not valid@@"),
		"manifests/.etcdplan-stopped.json": `{"pods": [{"file": "etcd.yaml", "content": "` + encoded() + `"}]}`,
		"state/journal.json": e.read.fill(`{"sequence": 2000002795, "detail": "@@an agent's detail@@", "step": {"unpinned": "` + encoded() + `"},
			"member": {"declaration": {"displaced": {"x": "@@a displaced flag@@"}}, "lastRestart": {"from": {"content": "` + encoded() + `"}}}}`),
		"state/cure/state.json":                  e.read.fill(`{"Message": "/@@a prefix in a cure's state@@/ (1 GiB)"}`),
		"logs/kube-system_etcd-cp1_1/etcd/0.log": framed.String(),
	} {
		write(file, content)
		e.seen.WriteString(content)
	}
	for _, file := range []string{"data/member/snap/db", "data/member/wal/0.wal", "state/snapshots/one.db", "manifests/other.yaml", "logs/default_shop_1/main/0.log"} {
		write(file, `{"level": "info", "name": "`+e.unread.in(file)+`"}`)
	}
}

// report runs the command, and returns the archive's files by their paths. With no node, the directories are empty.
func (e *reportEnv) report(t *testing.T, node string, wantCode int, args ...string) (files map[string]string, said string) {
	t.Helper()
	t.Chdir(t.TempDir())
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must.Check(t, os.WriteFile(kubeconfig, []byte(e.unread.fill(`{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: "@@the kubeconfig's token@@"}}],
  clusters: [{name: c, cluster: {server: "`+e.front.URL+`", insecure-skip-tls-verify: true}}]}`)), 0o600))
	line := []string{"report", "--kubeconfig", kubeconfig}
	for flag, dir := range map[string]string{"manifests": "manifests", "data": "data", "state": "state", "pod-logs": "logs"} {
		if dir = filepath.Join(node, dir); node == "" {
			dir = t.TempDir()
		}
		line = append(line, "--"+flag+"-dir", dir)
	}
	var stdout, stderr bytes.Buffer
	if code := cli.Run(t.Context(), append(line, args...), nil, &stdout, &stderr); code != wantCode {
		t.Fatalf("exit code %d, want %d:\n%s", code, wantCode, &stderr)
	} else if code != 0 {
		must.Equal(t, len(must.Have(os.ReadDir("."))(t)), 0)
		return nil, stderr.String()
	}

	var packed io.Reader = &stdout
	if !slices.Contains(args, "-") {
		file := strings.TrimSpace(stdout.String())
		must.Equal(t, must.Have(os.Stat(file))(t).Mode(), 0o600)
		packed = bytes.NewReader(must.Have(os.ReadFile(file))(t))
	}
	files, archive := map[string]string{}, tar.NewReader(must.Have(gzip.NewReader(packed))(t))
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		must.Check(t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name] = string(must.Have(io.ReadAll(archive))(t))
	}
	e.expectNoSecret(t, files)
	return files, stderr.String()
}

func (e *reportEnv) expectNoSecret(t *testing.T, files map[string]string) {
	t.Helper()
	for name, content := range files {
		search := newSearch(name + content)
		for _, secrets := range []planted{e.read, e.unread} {
			for secret, place := range secrets {
				if search.finds(secret) {
					t.Errorf("%s holds the secret in %s", name, place)
				}
			}
		}
		if strings.Contains(content, "leader learner voter") || strings.Contains(content, "someone-elses-shop") {
			t.Errorf("%s holds a flag that is made of known words, or an Event of someone else", name)
		}
	}
}

func expectIn(t *testing.T, files map[string]string, wanted map[string][]string) {
	t.Helper()
	for name, parts := range wanted {
		for _, part := range parts {
			if content := strings.Join(strings.Fields(files[name]), " "); !strings.Contains(content, part) {
				t.Errorf("%s lacks %q:\n%.6000s", name, part, files[name])
			}
		}
	}
}

func TestAReportHoldsTheFactsAndNoSecret(t *testing.T) {
	e := newReportEnv(t)
	slow := []string{`"msg":"apply request took too long"`, `"expected-duration":"1ns"`, `"request":"***"`}
	ofNode := map[string][]string{
		"node/manifests/etcd.yaml":                    {"--data-dir=/var/lib/etcd", "--initial-cluster-token=***", "a=https://***@192.0.2.1:2380,b=https://192.0.2.2:2380"},
		"node/agent/journal.yaml":                     {"sequence: 2000002795"},
		"node/files.yaml":                             {"member/wal/0.wal", "snapshots/one.db"},
		"node/logs/kube-system_etcd-cp1_1/etcd/0.log": slow,
		"report.yaml":                                 {"kube-apiserver.yaml: the file is not a valid YAML or JSON object", "goVersion: go1."},
	}

	t.Run("with everything", func(t *testing.T) {
		files, _ := e.report(t, e.node, 0)
		search := newSearch(e.seen.String())
		for secret, place := range e.read {
			if !search.finds(secret) {
				t.Errorf("the command has not read %s, so the test proves nothing about it", place)
			}
		}
		for line := range strings.Lines(e.seen.String()) {
			if strings.HasPrefix(line, "GET ") && strings.Contains(strings.Fields(line)[1], "/secrets") {
				t.Errorf("the command has read Secrets: %.100s", line)
			}
		}
		expectIn(t, files, ofNode)
		expectIn(t, files, map[string][]string{
			"cluster/version.yaml": {"gitVersion: v1."},
			"cluster/default/etcdlifecycleplans.yaml": {
				"snapshot-count: 12345", "log-level: debug", "some-new-flag: '***'", "url: s3://backups/etcd?***", `name: GOGC value: "75"`, "phase: Upgrading",
				"reason: QuorumAtRisk", "store-1 does not answer: invalid value ***", "/registry/events/ (5 MiB)", "@proxy.example.com:3128",
			},
			"cluster/default/etcdjournals.yaml":               {"clusterID: cdf818194e3a8c32", "revision: 81c686525033"},
			"cluster/default/events.yaml":                     {"reason: MemberFailed", "store-1 has exited: ***"},
			"cluster/default/pods.yaml":                       {"image: registry.example.com/etcd:3.6.17", "exitCode: 2"},
			"cluster/default/services.yaml":                   {"name: store-client"},
			"cluster/etcdplan-system/etcdlifecycleplans.yaml": {"name: control-plane"},
			"cluster/etcdplan-system/etcdmembers.yaml":        {"name: cp1", "auth-token: '***'"},
			"cluster/etcdplan-system/daemonsets.yaml":         {"name: etcdplan-agent", "- agent", "path: /var/lib/etcdplan"},
			"cluster/etcdplan-system/leases.yaml":             {"name: etcdplan-manager"},
			"cluster/kube-system/static-pods.yaml":            {"name: etcd-cp1"},
			"cluster/nodes.yaml":                              {"key: dedicated"},
			"logs/default/store-1-0/main.previous.log":        slow,
			"logs/kube-system/etcd-cp1/main.log":              append(slow, "became leader at term 2", "etcdserver: no space", "connection refused"),
			"logs/etcdplan-system/etcdplan-manager-a/main.log": {
				"panic: cannot decode ***", "go.etcd.io/bbolt.(*Tx).Commit go.etcd.io/bbolt@v1.4.3/tx.go:170",
			},
			"metrics/etcdplan-manager-a.yaml": {"reason: DataTooLarge", `value: "8589934593"`},
		})
	})

	t.Run("with one plan", func(t *testing.T) {
		files, _ := e.report(t, "", 0, "store", "--file", "-")
		expectIn(t, files, map[string][]string{"cluster/default/pods.yaml": {"store-1-0"}, "logs/etcdplan-system/etcdplan-manager-a/main.log": slow})
		for name := range files {
			if strings.Contains(name, "kube-system") || strings.Contains(name, "node") || strings.HasPrefix(name, "cluster/etcdplan-system/etcd") {
				t.Errorf("%s is not about that plan", name)
			}
		}
	})

	t.Run("for a user who may read only the plans of one namespace", func(t *testing.T) {
		name := metav1.ObjectMeta{Namespace: "default", Name: "reader"}
		for _, role := range []client.Object{
			&rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"etcdplan.dev"}, Resources: []string{"etcdlifecycleplans"}, Verbs: []string{"list"}}}},
			&rbacv1.RoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "reader"}}},
		} {
			must.Check(t, e.client.Create(t.Context(), role))
		}
		var files map[string]string
		var said string
		e.Await(t, func() error {
			if files, said = e.report(t, "", 0, "--as=reader"); files["cluster/default/etcdlifecycleplans.yaml"] == "" {
				return errors.New("the report has no plan")
			}
			return nil
		})
		expectIn(t, files, map[string][]string{"report.yaml": {"cluster/default/pods.yaml: 'pods is forbidden"}})
		expectIn(t, map[string]string{"stderr": said}, map[string][]string{"stderr": {"Missing: cluster/default/events.yaml: events is forbidden"}})
	})

	t.Run("with bad input", func(t *testing.T) {
		for want, args := range map[string][]string{
			"found no such plan":         {"stor"},
			"found no such plan; check":  {"-n", "kube-public"},
			"file exists":                {"--file", e.Kubeconfig},
			"no such file or directory":  {"--file", "missing/report.tar.gz"},
			"--state-dir: gone does not": {"--state-dir", "gone"},
		} {
			_, said := e.report(t, e.node, 2, args...)
			expectIn(t, map[string]string{"stderr": said}, map[string][]string{"stderr": {want}})
		}
	})

	t.Run("with no API server", func(t *testing.T) {
		e.front.Close()
		files, _ := e.report(t, e.node, 0)
		expectIn(t, files, ofNode)
		expectIn(t, files, map[string][]string{"report.yaml": {"the API server does not answer"}})
		_, said := e.report(t, "", 2)
		expectIn(t, map[string]string{"stderr": said}, map[string][]string{"stderr": {"nothing could be read", "as root on a control-plane node"}})
	})
}

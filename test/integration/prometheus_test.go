package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/tools"
)

const monitoringDir = "../../config/monitoring/"

type object = map[string]any

// monitor is a PodMonitor or a ServiceMonitor.
type monitor struct {
	Metadata struct{ Name string }
	Spec     struct {
		Selector                       struct{ MatchLabels map[string]string }
		PodMetricsEndpoints, Endpoints []monitorEndpoint
	}
}

type monitorEndpoint struct {
	Port                           string
	Relabelings, MetricRelabelings []object
}

func (m monitor) endpoint() monitorEndpoint {
	return append(m.Spec.PodMetricsEndpoints, m.Spec.Endpoints...)[0]
}

func readMonitors() (map[string]monitor, error) {
	text, err := os.ReadFile(monitoringDir + "monitors.yaml")
	monitors := map[string]monitor{}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		var m monitor
		if err := yaml.Unmarshal([]byte(document), &m); err != nil {
			return nil, err
		}
		monitors[m.Metadata.Name] = m
	}
	return monitors, err
}

// prometheusServer is a real Prometheus.
type prometheusServer struct {
	*env
	url     string
	process *child.Process
	log     string
}

// startPrometheus scrapes the controller, the members, and an agent's monitor for the named member. It uses the rules
// and the relabelings of config/monitoring. Static targets stand in for discovery through the Kubernetes API.
func (c *testCluster) startPrometheus(agentsMember string) *prometheusServer {
	t, dir := c.t, c.t.TempDir()
	monitors := must.Have(readMonitors())(t)
	job := func(name, interval string, targets ...object) object {
		endpoint := monitors[name].endpoint()
		return object{
			"job_name": name, "scrape_interval": interval, "static_configs": targets,
			"relabel_configs": inSnakeCase(endpoint.Relabelings), "metric_relabel_configs": inSnakeCase(endpoint.MetricRelabelings),
		}
	}
	target := func(address, namespace, pod string, more object) object {
		labels := object{"__meta_kubernetes_namespace": namespace, "namespace": namespace, "pod": pod}
		maps.Copy(labels, more)
		return object{"targets": []string{must.Have(url.Parse(address))(t).Host}, "labels": labels}
	}

	var pods []object
	for _, m := range c.members() {
		pods = append(pods, target(m.ClientURL, c.key.Namespace, m.Name+"-0", object{"__meta_kubernetes_pod_label_etcdplan_dev_cluster": c.key.Name}))
	}
	// A local process has no metrics listener, and serves the same page at its client URL.
	members := job("etcdplan-members", "1s", pods...)
	members["scheme"], members["tls_config"] = "https", object{
		"ca_file": filepath.Join(c.dir.PKI(), "ca.crt"), "cert_file": filepath.Join(c.dir.PKI(), "client.crt"), "key_file": filepath.Join(c.dir.PKI(), "client.key"),
	}

	var rules struct{ Spec object }
	must.Check(t, yaml.Unmarshal(must.Have(os.ReadFile(monitoringDir+"rules.yaml"))(t), &rules))
	write := func(name string, content object) string {
		must.Check(t, os.WriteFile(filepath.Join(dir, name), must.Have(yaml.Marshal(content))(t), 0o600))
		return filepath.Join(dir, name)
	}
	config := write("prometheus.yaml", object{
		"global": object{"evaluation_interval": "1s"}, "rule_files": []string{write("rules.yaml", rules.Spec)},
		"scrape_configs": []object{
			job("etcdplan-manager", "1s", target(c.serveControllerMetrics(), "etcdplan-system", "etcdplan-manager-a", object{"__metrics_path__": metrics.RehearsalPath})),
			job("etcdplan-agent", "1s", target(c.serveAgentMetrics(agentsMember), "etcdplan-system", "etcdplan-agent-a", nil)),
			members,
		},
	})

	address := "127.0.0.1:" + freeports.Reserve(t, 1)[0]
	p := &prometheusServer{env: c.env, url: "http://" + address, log: filepath.Join(dir, "log")}
	cmd := tools.Command(t, "prometheus", "--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)
	log := must.Have(os.Create(p.log))(t)
	cmd.Stdout, cmd.Stderr = log, log
	p.process = must.Have(child.Start(cmd))(t)
	t.Cleanup(func() { p.process.Stop(0); _ = log.Close() })
	return p
}

// inSnakeCase spells the Prometheus Operator's relabelings as Prometheus does.
func inSnakeCase(relabelings []object) (spelt []object) {
	names := strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label")
	for _, relabeling := range relabelings {
		one := object{}
		for name, value := range relabeling {
			one[names.Replace(name)] = value
		}
		spelt = append(spelt, one)
	}
	return spelt
}

func (e *env) serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	e.t.Cleanup(server.Close)
	return server.URL
}

// serveControllerMetrics adds the sandbox's credentials to each scrape.
func (e *env) serveControllerMetrics() string {
	proxy := httputil.NewSingleHostReverseProxy(must.Have(url.Parse(e.API.Config().Host))(e.t))
	proxy.Transport = must.Have(rest.TransportFor(e.API.Config()))(e.t)
	return e.serve(proxy)
}

// serveAgentMetrics runs the agent's monitor on a node whose etcd.yaml leads to a member.
func (c *testCluster) serveAgentMetrics(name string) string {
	t, m := c.t, c.member(name)
	node := agent.Options{Node: "cp1", Address: "127.0.0.1", ManifestsDir: t.TempDir(), PKIDir: t.TempDir(), DataDir: m.DataDir, StateDir: t.TempDir(), Log: logr.Discard()}
	for from, to := range map[string]string{"ca.crt": "ca.crt", "client.crt": "healthcheck-client.crt", "client.key": "healthcheck-client.key"} {
		must.Check(t, os.Symlink(filepath.Join(c.dir.PKI(), from), filepath.Join(node.PKIDir, to)))
	}
	must.Check(t, os.WriteFile(filepath.Join(node.ManifestsDir, "etcd.yaml"), fmt.Appendf(nil, `apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: etcd
    image: etcd:%s
    command:
    - etcd
    - --advertise-client-urls=%s
`, v36, m.ClientURL), 0o600))

	collector, registry, stopped := metrics.NewMemberCollector(node.Node), prometheus.NewPedanticRegistry(), make(chan struct{})
	registry.MustRegister(collector)
	go func() {
		defer close(stopped)
		agent.Monitor(t.Context(), node, collector.Record)
	}()
	t.Cleanup(func() { <-stopped })
	return c.serve(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
}

// get calls Prometheus's API. It leaves data as it is while Prometheus is starting, and fails the test if Prometheus rejects the call.
func (p *prometheusServer) get(path string, arguments url.Values, data any) {
	p.t.Helper()
	select {
	case <-p.process.Done():
		p.t.Fatalf("Prometheus has exited:\n%s", must.Have(os.ReadFile(p.log))(p.t))
	default:
	}
	response, err := (&http.Client{Timeout: time.Minute}).Get(p.url + "/api/v1/" + path + "?" + arguments.Encode())
	if err != nil {
		return
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusServiceUnavailable {
		return
	}
	answer := struct {
		Status, Error string
		Data          any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Status != "success" {
		p.t.Fatalf("Prometheus answers %s to %v: %s %v", response.Status, arguments, answer.Error, err)
	}
}

func (p *prometheusServer) query(expression string) model.Vector {
	p.t.Helper()
	var data struct{ Result model.Vector }
	p.get("query", url.Values{"query": {expression}}, &data)
	return data.Result
}

// await waits until a query has a result that fits.
func (p *prometheusServer) await(expression string, fits func(model.Vector) bool) (result model.Vector) {
	p.t.Helper()
	p.eventually("a fitting result of "+expression, func() bool {
		if result = p.query(expression); fits(result) {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
	return result
}

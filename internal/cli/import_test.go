package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli"
)

// oneNodeCluster serves a control-plane node with one mirror pod.
func oneNodeCluster(t *testing.T, image, nodeAnnotations string) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); r.Method + " " + r.URL.Path + " " + query.Get("labelSelector") + query.Get("fieldSelector") {
		case "GET /api/v1/nodes node-role.kubernetes.io/control-plane":
			fmt.Fprintf(w, `{"items": [{"metadata": {"name": "cp1", "annotations": {%s}}}]}`, nodeAnnotations)
		case "GET /api/v1/pods spec.nodeName=cp1":
			fmt.Fprintf(w, `{"items": [{
				"metadata": {"name": "etcd-cp1", "annotations": {"kubernetes.io/config.mirror": "hash"}},
				"spec": {"nodeName": "cp1", "hostNetwork": true, "containers": [{"image": %q, "command": ["etcd"]}]}}]}`, image)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func TestImportTellsWhatTheNodesNeed(t *testing.T) {
	const pods = `{"items": [{"metadata": {"name": "etcd-cp1", "annotations": {"kubernetes.io/config.mirror": "hash"}}, "spec": {
		"nodeName": "cp1", "hostNetwork": true, "volumes": [{"name": "data", "hostPath": {"path": "/mnt/etcd"}}],
		"containers": [{"image": "etcd:3.6.5-0", "command": ["etcd", "--data-dir=/data"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}]}`
	for code, warning := range map[int]string{
		http.StatusOK:        "next join or upgrade would use /var/lib/etcd",
		http.StatusForbidden: "you may not read the ConfigMap kubeadm-config",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch r.URL.Path {
			case "/api/v1/nodes":
				fmt.Fprint(w, `{"items": [{"metadata": {"name": "cp1"}}]}`)
			case "/api/v1/pods":
				fmt.Fprint(w, pods)
			case "/api/v1/namespaces/kube-system/configmaps/kubeadm-config":
				w.WriteHeader(code)
				fmt.Fprint(w, `{"data": {"ClusterConfiguration": "kind: ClusterConfiguration"}}`)
			}
		}))
		t.Cleanup(server.Close)
		var stdout, stderr strings.Builder
		exit := cli.Run(t.Context(), []string{"import", "--kubeconfig", kubeconfigFor(t, server)}, nil, &stdout, &stderr)
		for _, said := range []string{stdout.String(), stderr.String()} {
			if exit != 0 || !strings.Contains(said, "--data-dir=/mnt/etcd") || !strings.Contains(said, warning) {
				t.Errorf("exit code %d, want 0, the directory and %q in:\n%s", exit, warning, said)
			}
		}
	}
}

func TestImport(t *testing.T) {
	tagged, untagged, stopped := oneNodeCluster(t, "etcd:3.6.5-0", ""), oneNodeCluster(t, "etcd:stable", ""), oneNodeCluster(t, "", "")
	owned := oneNodeCluster(t, "etcd:3.6.5-0", `"cluster.x-k8s.io/owner-kind": "KubeadmControlPlane"`)
	stopped.Close()
	for name, test := range map[string]struct {
		server *httptest.Server
		args   string
		code   int
		says   string
	}{
		"a cluster":            {tagged, "", 0, "version: 3.6.5\n"},
		"no owner":             {tagged, "", 0, "apiServerEndpoints: Unmanaged\n  scaling:\n"},
		"an owner":             {owned, "", 0, "\n    membership: External\n  scaling:\n"},
		"a numbered namespace": {tagged, "-n 2024", 0, `namespace: "2024"`},
		"a version given":      {untagged, "--etcd-version v3.6.17", 0, "version: 3.6.17\n"},
		"no version":           {untagged, "", 1, "give it with --etcd-version"},
		"half a version":       {tagged, "--etcd-version 3.6", 2, `"3.6" is not a version with three parts`},
		"a bad name":           {tagged, "--name Main", 2, "--name: "},
		"a bad namespace":      {tagged, "-n a/b", 2, "--namespace: "},
		"an argument":          {tagged, "plan.yaml", 2, `"plan.yaml"`},
		"an unknown context":   {tagged, "--context other", 2, `"other" does not exist`},
		"a stopped server":     {stopped, "", 2, "reading the cluster: "},
	} {
		t.Run(name, func(t *testing.T) {
			kubeconfig := kubeconfigFor(t, test.server)
			var stdout, stderr strings.Builder
			code := cli.Run(t.Context(), append([]string{"import", "--kubeconfig", kubeconfig}, strings.Fields(test.args)...), nil, &stdout, &stderr)

			// Standard output goes to a file, so it holds a plan or nothing.
			said, silent := stdout.String(), stderr.String()
			if test.code != 0 {
				said, silent = silent, said
			}
			if code != test.code || !strings.Contains(said, test.says) || silent != "" {
				t.Errorf("exit code %d, want %d and %q\nstdout: %s\nstderr: %s", code, test.code, test.says, &stdout, &stderr)
			}
		})
	}
}

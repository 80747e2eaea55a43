//go:build e2e

package flux

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdplan/etcdplan/internal/child"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

const loopback = "127.0.0.1"

// run returns what a command printed.
func (e *env) run(cmd *exec.Cmd) string {
	e.t.Helper()
	stdout, stderr, err := child.Output(e.t.Context(), cmd)
	if err != nil {
		e.t.Fatalf("%s: %v\n%s", cmd, err, stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// start runs a server until the test ends. Every wait fails once it has exited.
func (e *env) start(name string, cmd *exec.Cmd) {
	e.t.Helper()
	log := must.Have(os.Create(e.logPath(name)))(e.t)
	e.t.Cleanup(func() { _ = log.Close() })
	cmd.Stdout, cmd.Stderr = log, log
	server := must.Have(child.Start(cmd))(e.t)
	e.servers[name] = server
	e.t.Cleanup(func() { server.Stop(0) })
}

func (e *env) logPath(name string) string { return filepath.Join(e.logs, name+".log") }

// freePorts holds all of them at once, so that they differ.
func (e *env) freePorts(n int) []int {
	ports := make([]int, n)
	for i := range ports {
		listener := must.Have(net.Listen("tcp", loopback+":0"))(e.t)
		defer func() { _ = listener.Close() }()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

// startAPIServer runs a real kube-apiserver on an etcd that no plan manages.
func (e *env) startAPIServer() {
	tool := filepath.Join(root, "hack/tool.sh")
	e.run(exec.Command(tool, "kube-apiserver", "--version"))
	binary := must.Have(e.binaries.Ensure(e.t.Context(), v36))(e.t)

	dir, ports, token := e.t.TempDir(), e.freePorts(3), rand.Text()
	storage, peer := fmt.Sprintf("http://%s:%d", loopback, ports[0]), fmt.Sprintf("http://%s:%d", loopback, ports[1])
	e.start("etcd", exec.Command(binary, "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+storage, "--advertise-client-urls="+storage,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer))

	authority := must.Have(pki.NewAuthority("flux test"))(e.t)
	must.Check(e.t, must.Have(authority.Issue("kube-apiserver", []string{loopback}))(e.t).Write(dir, "server"))
	cert, key, tokens := filepath.Join(dir, "server.crt"), filepath.Join(dir, "server.key"), filepath.Join(dir, "tokens.csv")
	must.Check(e.t, os.WriteFile(tokens, []byte(token+",admin,admin,system:masters\n"), 0o600))
	e.start("kube-apiserver", exec.Command(tool, "kube-apiserver", "--etcd-servers="+storage,
		"--bind-address="+loopback, fmt.Sprint("--secure-port=", ports[2]), "--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--token-auth-file="+tokens, "--authorization-mode=RBAC", "--service-cluster-ip-range=192.0.2.0/24",
		"--service-account-issuer=flux-test", "--service-account-key-file="+cert, "--service-account-signing-key-file="+key,
		// A Service's endpoint may not be on loopback.
		"--advertise-address="+loopback, "--endpoint-reconciler-type=none"))

	e.kubeconfig = filepath.Join(dir, "kubeconfig")
	must.Check(e.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"test": {Server: fmt.Sprintf("https://%s:%d", loopback, ports[2]), CertificateAuthorityData: authority.CertPEM()},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, e.kubeconfig))
	e.config = must.Have(clientcmd.BuildConfigFromFlags("", e.kubeconfig))(e.t)
	e.config.QPS = -1

	probe := must.Have(discovery.NewDiscoveryClientForConfig(e.config))(e.t).RESTClient()
	e.eventually("the API server", func() bool { return probe.Get().AbsPath("readyz").Do(e.t.Context()).Error() == nil })
}

// startFlux installs Flux's CRDs, and runs its two controllers.
func (e *env) startFlux() {
	flux := e.run(exec.Command(filepath.Join(root, "hack/flux.sh")))
	for _, file := range must.Have(filepath.Glob(filepath.Join(flux, "crds/*.yaml")))(e.t) {
		e.installCRD(must.Have(os.ReadFile(file))(e.t))
	}

	controller := func(name string, args ...string) {
		cmd := exec.Command(filepath.Join(flux, "bin", name), append(args, "--metrics-addr=0", "--health-addr=0")...)
		home := e.t.TempDir()
		cmd.Env = []string{"KUBECONFIG=" + e.kubeconfig, "RUNTIME_NAMESPACE=" + fluxNamespace, "HOME=" + home, "TMPDIR=" + home}
		e.start(name, cmd)
	}
	artifacts := fmt.Sprintf("%s:%d", loopback, e.freePorts(1)[0])
	controller("source-controller", "--storage-path="+e.t.TempDir(), "--storage-addr="+artifacts, "--storage-adv-addr="+artifacts)
	controller("kustomize-controller", append(e.argumentsOfTheExample(), "--no-remote-bases", "--requeue-dependency=1s")...)
}

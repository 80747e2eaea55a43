// Package kubeserver runs a real kube-apiserver for a test, with RBAC, on loopback.
package kubeserver

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/tools"
)

const (
	loopback    = "127.0.0.1"
	waitTimeout = 5 * time.Minute
)

// Server is a kube-apiserver that runs until its test ends, on an etcd that no plan manages.
type Server struct {
	// Config and the file Kubeconfig have an administrator's credentials.
	Config     *rest.Config
	Kubeconfig string
	// Storage is the client URL of the server's etcd.
	Storage string
	// Processes has the server's processes, by the names of their logs.
	Processes map[string]*child.Process
}

// Start starts a server, and returns once the server is ready. The logs go to the directory logs.
func Start(t testing.TB, logs string) *Server {
	t.Helper()
	// Installed first, since the ports may not stay free during a build.
	apiServer := tools.Command(t, "kube-apiserver")
	binary := must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), "3.6.17"))(t)
	dir, ports, token := t.TempDir(), freeports.Reserve(t, 3), rand.Text()
	s := &Server{Kubeconfig: filepath.Join(dir, "kubeconfig"), Processes: map[string]*child.Process{}}
	start := func(name string, cmd *exec.Cmd) {
		log := must.Have(os.Create(filepath.Join(logs, name+".log")))(t)
		cmd.Stdout, cmd.Stderr = log, log
		process := must.Have(child.Start(cmd))(t)
		s.Processes[name] = process
		t.Cleanup(func() { process.Stop(0); _ = log.Close() })
	}

	storage, peer := fmt.Sprintf("http://%s:%s", loopback, ports[0]), fmt.Sprintf("http://%s:%s", loopback, ports[1])
	s.Storage = storage
	start("etcd", exec.Command(binary, "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+storage, "--advertise-client-urls="+storage,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer))

	authority := must.Have(pki.NewAuthority("test"))(t)
	must.Check(t, must.Have(authority.Issue("kube-apiserver", []string{loopback}))(t).Write(dir, "server"))
	cert, key, tokens := filepath.Join(dir, "server.crt"), filepath.Join(dir, "server.key"), filepath.Join(dir, "tokens.csv")
	must.Check(t, os.WriteFile(tokens, []byte(token+",admin,admin,system:masters\n"), 0o600))
	apiServer.Args = append(apiServer.Args, "--etcd-servers="+storage,
		"--bind-address="+loopback, "--secure-port="+ports[2], "--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--token-auth-file="+tokens, "--authorization-mode=RBAC", "--service-cluster-ip-range=192.0.2.0/24",
		"--service-account-issuer=test", "--service-account-key-file="+cert, "--service-account-signing-key-file="+key,
		// A Service's endpoint may not be on loopback.
		"--advertise-address="+loopback, "--endpoint-reconciler-type=none")
	start("kube-apiserver", apiServer)

	must.Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"test": {Server: fmt.Sprintf("https://%s:%s", loopback, ports[2]), CertificateAuthorityData: authority.CertPEM()},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, s.Kubeconfig))
	s.Config = must.Have(clientcmd.BuildConfigFromFlags("", s.Kubeconfig))(t)
	s.Config.QPS = -1

	probe := must.Have(discovery.NewDiscoveryClientForConfig(s.Config))(t).RESTClient()
	s.Await(t, func() error { return probe.Get().AbsPath("readyz").Do(t.Context()).Error() })
	return s
}

// Await calls try until it returns no error. It fails the test at once if the server has exited.
func (s *Server) Await(t testing.TB, try func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := try(); err != nil; err = try() {
		for name, process := range s.Processes {
			select {
			case <-process.Done():
				t.Fatalf("%s has exited: %v", name, process.Err())
			default:
			}
		}
		if time.Sleep(100 * time.Millisecond); time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

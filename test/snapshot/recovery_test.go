package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

const etcdManifest = `apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: etcd
    image: etcd:%[1]s-0
    command:
    - etcd
    - --name=%[2]s
    - --data-dir=%[3]s
    - --listen-client-urls=%[4]s
    - --advertise-client-urls=%[4]s
    - --listen-peer-urls=%[5]s
    - --initial-advertise-peer-urls=%[5]s
    - --initial-cluster=%[2]s=%[5]s
    - --cert-file=%[6]s/tls.crt
    - --key-file=%[6]s/tls.key
    - --log-level=fatal
    volumeMounts: [{name: data, mountPath: %[3]s}]
  volumes: [{name: data, hostPath: {path: %[3]s}}]
`

// host is a control-plane node's files, with a kubelet that knows only etcd.
type host struct {
	*member
	name, manifestsDir, stateDir string
}

// newHost returns a host that runs a cluster of its own, as an initial member would after losing its data.
func newHost(t *testing.T, name, tlsDir string) *host {
	h := &host{member: newMember(t), name: name, manifestsDir: t.TempDir(), stateDir: t.TempDir()}
	h.tlsDir = tlsDir
	path := filepath.Join(h.manifestsDir, "etcd.yaml")
	must.Check(t, os.WriteFile(path, fmt.Appendf(nil, etcdManifest, v36, name, h.dataDir, h.clientURL, h.peerURL, tlsDir), 0o600))

	binary := must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), v36))(t)
	var kubelet sync.WaitGroup
	kubelet.Go(func() {
		if err := runManifest(t.Context(), path, binary); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(kubelet.Wait)
	return h
}

// newIdleHost returns a host with no kubelet and no data directory. Its manifest has the given security contexts.
func newIdleHost(t *testing.T, version, pod, container string) *host {
	h := &host{member: newMember(t), name: "m", manifestsDir: t.TempDir(), stateDir: t.TempDir()}
	content := strings.NewReplacer("  hostNetwork:", "  securityContext: {"+pod+"}\n  hostNetwork:", "    command:", "    securityContext: {"+container+"}\n    command:").
		Replace(fmt.Sprintf(etcdManifest, version, h.name, h.dataDir, h.clientURL, h.peerURL, h.tlsDir))
	must.Check(t, os.WriteFile(filepath.Join(h.manifestsDir, "etcd.yaml"), []byte(content), 0o600))
	return h
}

// runManifest acts as a kubelet until ctx ends: it runs etcd whenever the manifest exists.
func runManifest(ctx context.Context, path, binary string) error {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if content, _ := os.ReadFile(path); content != nil {
			program, err := manifest.ParseProgram(content, manifest.Etcd)
			if err != nil {
				return err
			}
			cmd := exec.Command(binary, program.Container.Command[1:]...)
			cmd.Env = []string{}
			process, err := child.Start(cmd)
			if err != nil {
				return err
			}
			for ; content != nil && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				content, _ = os.ReadFile(path)
			}
			process.Stop(0)
		}
	}
	return nil
}

func (h *host) restore(code int, arguments ...string) string {
	h.t.Helper()
	var said strings.Builder
	got := cli.Run(h.t.Context(), append([]string{
		"restore", "--manifests-dir=" + h.manifestsDir, "--pki-dir=" + h.tlsDir, "--data-dir=" + h.dataDir,
		"--state-dir=" + h.stateDir, "--pod-logs-dir=" + h.stateDir,
	}, arguments...), nil, &said, &said)
	if got != code {
		h.t.Fatalf("on %s, exit code %d, want %d:\n%s", h.name, got, code, &said)
	}
	return said.String()
}

func TestRestoredHostsFormOneCluster(t *testing.T) {
	source := newMember(t).start(v36)
	source.fill(20, 10)
	wantOlder, _ := source.contents()
	older := (&jobEnv{T: t}).save(source, "--dir="+t.TempDir()).exits(0)
	source.fill(30, 10)
	want, _ := source.contents()
	arguments := []string{(&jobEnv{T: t}).save(source, "--dir="+t.TempDir()).exits(0)}
	must.Check(t, source.client.Close())
	source.process.Stop(0)

	pkiFile := func(name string) string { return filepath.Join(source.tlsDir, name) }
	must.Check(t, os.Link(pkiFile("tls.crt"), pkiFile("healthcheck-client.crt")))
	must.Check(t, os.Link(pkiFile("tls.key"), pkiFile("healthcheck-client.key")))
	credentials := must.Have(pki.LoadClientTLS(pkiFile("ca.crt"), pkiFile("tls.crt"), pkiFile("tls.key")))(t)
	awaitQuorum := func(h *host) (answer cluster.EndpointStatus) {
		observer := etcd.NewClient(credentials)
		defer observer.Close()
		eventually(t, h.name+" has a quorum", func() bool {
			answer = observer.Probe(t.Context(), h.clientURL)
			return answer.HasQuorum
		})
		return answer
	}

	var hosts []*host
	for _, name := range []string{"a", "b", "c"} {
		h := newHost(t, name, source.tlsDir)
		hosts, arguments = append(hosts, h), append(arguments, "--peer="+name+"="+h.peerURL)
	}
	for _, h := range hosts {
		awaitQuorum(h)
		expect(t, "the refusal names --force", strings.Contains(h.restore(2, arguments...), "add --force"), true)
		expect(t, "it names the backup directory", strings.Contains(h.restore(0, append(arguments, "--force")...), "before-restore-"), true)
	}

	usedIDs := map[string]bool{source.clusterID: true}
	expectOneNewCluster := func(want map[string]string) (revision int64) {
		clusterID := awaitQuorum(hosts[0]).ClusterID
		expect(t, "the cluster's ID has been used", usedIDs[clusterID], false)
		usedIDs[clusterID] = true
		for _, h := range hosts {
			answer := awaitQuorum(h)
			expect(t, "the cluster of "+h.name, answer.ClusterID, clusterID)
			expect(t, "members", len(answer.Members), 3)
			h.client = must.Have(clientv3.New(clientv3.Config{Endpoints: []string{h.clientURL}, TLS: credentials, Logger: zap.NewNop()}))(t)
			got, served := h.contents()
			must.Check(t, h.client.Close())
			expect(t, "keys and values on "+h.name, got, want)
			expect(t, "a second run changes nothing", strings.Contains(h.restore(0, arguments...), "Nothing changed"), true)
			revision = served
		}
		return revision
	}
	served := expectOneNewCluster(want)

	// The first snapshot proves bad. The last host has lost every trace of it, and must ask the others.
	forgetful := hosts[2]
	must.Check(t, errors.Join(os.RemoveAll(forgetful.dataDir), os.Remove(filepath.Join(forgetful.stateDir, "restore.json"))))
	arguments[0] = older
	for _, h := range hosts {
		if h == forgetful {
			awaitQuorum(hosts[0])
		}
		h.restore(0, append(arguments, "--force")...)
	}
	if again := expectOneNewCluster(wantOlder); again <= served {
		t.Errorf("the second restore serves revision %d, after %d", again, served)
	}
}

func TestRestoredDataBelongsToEtcdsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	source := newMember(t).start(v36)
	source.process.Stop(waitTimeout)
	for name, tc := range map[string]struct {
		pod, container string
		owner          int
		want           [2]uint32
	}{
		"the pod's user, on a new disk": {pod: "runAsUser: 1500, runAsGroup: 1600", want: [2]uint32{1500, 1600}},
		"the container's user":          {pod: "runAsUser: 1500, runAsGroup: 1600", container: "runAsUser: 1700", want: [2]uint32{1700, 1600}},
		"the image's user":              {owner: 1800, want: [2]uint32{1800, 1800}},
	} {
		h := newIdleHost(t, v36, tc.pod, tc.container)
		must.Check(t, errors.Join(os.Mkdir(h.dataDir, 0o700), os.Chown(h.dataDir, tc.owner, tc.owner)))

		h.restore(0, source.dataDir)
		must.Check(t, filepath.Walk(h.dataDir, func(path string, info os.FileInfo, err error) error {
			if err == nil {
				owner := info.Sys().(*syscall.Stat_t)
				expect(t, name+": the owner of "+path, [2]uint32{owner.Uid, owner.Gid}, tc.want)
			}
			return err
		}))
	}
}

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/freeports"
)

// host is a node's files with no kubelet, so its etcd never runs and the agent is on its own. test/e2e covers
// the other cases.
type host struct {
	*agent
	t        *testing.T
	log      sharedLog
	original string
}

// sharedLog takes lines from the ticks and from the goroutines beside them.
type sharedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *sharedLog) add(_, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.WriteString(line + "\n")
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newHost(t *testing.T) *host {
	root := t.TempDir()
	h := &host{t: t}
	options := Options{Node: "n1", Address: "127.0.0.1", Namespace: "etcdplan-system", Log: funcr.New(h.log.add, funcr.Options{})}
	for name, dir := range map[string]*string{
		"manifests": &options.ManifestsDir, "pki": &options.PKIDir, "data": &options.DataDir, "state": &options.StateDir, "logs": &options.PodLogsDir,
	} {
		*dir = filepath.Join(root, name)
		h.must(os.Mkdir(*dir, 0o700))
	}
	h.boot(options)

	authority, err := pki.NewAuthority("etcd-ca")
	h.must(err)
	pair, err := authority.Issue("n1", nil)
	h.must(err)
	h.write(h.pkiPath("ca.crt"), string(authority.CertPEM()))
	h.must(errors.Join(pair.Write(h.PKIDir, "healthcheck-client"), pair.Write(h.PKIDir, "server"), pair.Write(h.PKIDir, "peer")))

	peer := v1.Peer{ID: "a1", Name: "one", PeerURL: h.unusedURL(), ClientURL: h.unusedURL()}
	h.journal.Member = member{ClusterID: "c1", Peer: peer, HadData: true}
	h.original = fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: etcd
    image: mirror.example.com/etcd:3.6.5-1
    command:
    - etcd
    - --advertise-client-urls=%s
    - --data-dir=/data
    - --initial-cluster=one=%s
    - --feature-gates=InitialCorruptCheck=true
    - --snapshot-count=10000 # tuned
    volumeMounts:
    - {name: data, mountPath: /data}
  volumes:
  - {name: data, hostPath: {path: %s}}
`, peer.ClientURL, peer.PeerURL, h.DataDir)
	h.write(h.manifestPath(etcdFile), h.original)
	h.writeData("3.6.0")
	return h
}

// boot starts an agent that remembers only what is on disk.
func (h *host) boot(options Options) {
	link, err := NewLink(&rest.Config{Host: h.unusedURL()}, options)
	h.must(err)
	link.syncedAt.Store(new(time.Now()))
	link.ownPod.Store(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "controller"}}}})
	h.agent = newAgent(options, link)
	h.t.Cleanup(h.close)
	h.journal, err = h.loadJournal()
	h.must(err)
}

func (h *host) unusedURL() string { return "https://127.0.0.1:" + freeports.Reserve(h.t, 1)[0] }

func (h *host) writeData(clusterVersion string) {
	h.write(filepath.Join(h.DataDir, "member", "wal", "0.wal"), "")
	h.must(os.MkdirAll(filepath.Dir(datadir.Database(h.DataDir)), 0o700))
	db, err := bolt.Open(datadir.Database(h.DataDir), 0o600, &bolt.Options{NoSync: true})
	h.must(err)
	h.must(db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte("cluster"))
		return errors.Join(err, bucket.Put([]byte("clusterVersion"), []byte(clusterVersion)))
	}))
	h.must(db.Close())
}

func (h *host) report(spec v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	return h.tick(h.t.Context(), &spec)
}

// waitOut runs a tick after every timer of the step has run out.
func (h *host) waitOut() v1.EtcdMemberStatus {
	// If a slow machine ended the quiet time in this first tick, the step would go one stage too far.
	if since := &h.progress.ports.since; !since.IsZero() && time.Since(*since) < time.Hour {
		*since = time.Now()
	}
	h.report(v1.EtcdMemberSpec{})
	for _, clock := range []*time.Time{&h.progress.writtenAt, &h.progress.ports.since, &h.progress.data.since} {
		if !clock.IsZero() {
			*clock = clock.Add(-time.Hour)
		}
	}
	return h.report(v1.EtcdMemberSpec{})
}

// preflight makes a configuration's preflight pass, as the kubelet would, and returns its command line.
func (h *host) preflight(config v1.MemberConfig) []string {
	h.report(v1.EtcdMemberSpec{Checks: []v1.MemberConfig{config}})
	c := h.preflights[config.Revision]
	if c.pod == nil {
		h.t.Fatalf("no check was started: %+v", c.result)
	}
	h.write(filepath.Join(h.PodLogsDir, h.Namespace+"_"+c.pod.Name+"-n1_uid", "etcd", "0.log"), "time stdout F etcd Version: "+config.Version+"\n")
	return c.container.Command
}

// beginRestart gets as far as taking the old manifest out.
func (h *host) beginRestart(config v1.MemberConfig) {
	before := h.report(v1.EtcdMemberSpec{})
	h.preflight(config)
	h.report(v1.EtcdMemberSpec{Instruction: &v1.Instruction{
		Sequence: before.Sequence + 1, Task: v1.TaskRestart, Incarnation: before.Incarnation, ClusterID: "c1", MemberID: "a1",
		FromRevision: before.Config.Revision, Config: &config, Timeout: &metav1.Duration{Duration: time.Minute}, FallBack: true, Snapshot: "n2:/snapshot.db",
	}})
}

// restart gets as far as writing the new manifest.
func (h *host) restart(config v1.MemberConfig) {
	h.t.Helper()
	h.beginRestart(config)
	status := h.waitOut()
	expect(h.t, "the configuration", status.Config, &config)
	expect(h.t, "the outcome", status.Outcome, v1.OutcomeDone)
}

func config(version string, flags ...string) v1.MemberConfig {
	declared := map[string]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		declared[name] = value
	}
	return plan.NewConfig(version, "", declared)
}

// manifest returns a manifest's content, or "" if there is no such file.
func (h *host) manifest(file string) string {
	content, _ := os.ReadFile(h.manifestPath(file))
	return string(content)
}

// files lists the manifests directory, but for the standby's manifest.
func (h *host) files() (names []string) {
	entries, err := os.ReadDir(h.ManifestsDir)
	h.must(err)
	for _, entry := range entries {
		if entry.Name() != standbyName+".yaml" {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (h *host) hasStandby() bool { return h.manifest(standbyName+".yaml") != "" }

func (h *host) write(path, content string) {
	h.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

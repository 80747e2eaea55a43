package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// fragmentedHost is a host whose member is a real etcd with a file that is half free. The test is its kubelet.
type fragmentedHost struct {
	*host
	cluster *workertest.Cluster
	own     *workertest.Member
	// loopbackURL is where the node's API server reaches etcd.
	loopbackURL string
	spec        v1.EtcdMemberSpec
	before      v1.EtcdMemberStatus
}

func newFragmentedHost(t *testing.T, version string, size int, flags ...string) *fragmentedHost {
	t.Parallel()
	h := &fragmentedHost{host: newHost(t), cluster: workertest.New(t, version, size, flags...)}
	h.own, h.loopbackURL = h.cluster.Members[0], h.cluster.FreeURL("https")
	h.own.DataDir, h.own.Flags = h.DataDir, []string{"--listen-client-urls=" + h.own.ClientURL + "," + h.loopbackURL}
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	for from, to := range map[string]string{"ca.crt": "ca.crt", "tls.crt": "healthcheck-client.crt", "tls.key": "healthcheck-client.key"} {
		h.write(h.pkiPath(to), string(must.Have(os.ReadFile(filepath.Join(h.cluster.TLSDir, from)))(t)))
	}
	h.original = strings.NewReplacer(h.journal.Member.Peer.ClientURL, h.own.ClientURL, "3.6.5-1", version+"-0", "--snapshot-count=10000", h.own.Flags[0]).Replace(h.original)
	h.write(h.manifestPath(etcdFile), h.original)
	h.write(h.etcdLog(), "")
	h.cluster.Start()
	fill.HalfFree(t, h.cluster.Client, 8<<20)

	h.learnMember()
	h.startStandby()
	h.before = h.report(v1.EtcdMemberSpec{})
	status := h.serving()
	h.spec.Instruction = &v1.Instruction{
		Sequence: 1, Task: v1.TaskRestart, Incarnation: h.before.Incarnation, ClusterID: h.before.ClusterID, MemberID: h.before.MemberID,
		FromRevision: h.before.Config.Revision, Config: h.before.Config, Timeout: &metav1.Duration{Duration: time.Minute},
		Defragment: &v1.Defragment{Bytes: status.DBSize, BytesInUse: status.DBSizeInUse},
	}
	return h
}

func (h *fragmentedHost) etcdLog() string {
	return filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", "0.log")
}

// serving returns the member's status once it confirms a quorum.
func (h *fragmentedHost) serving() (status cluster.EndpointStatus) {
	h.t.Helper()
	workertest.Eventually(h.t, "etcd serves", func() bool {
		status = h.own.Probe()
		return status.HasQuorum
	})
	return status
}

func (h *fragmentedHost) etcdRuns() bool {
	select {
	case <-h.own.Process.Done():
		return false
	default:
		return true
	}
}

// runUntil lets the agent and the kubelet take turns. Each report must keep the member's configuration and data.
func (h *fragmentedHost) runUntil(holds func(v1.EtcdMemberStatus) bool) v1.EtcdMemberStatus {
	h.t.Helper()
	return h.reportUntil(h.spec, func(status v1.EtcdMemberStatus) bool {
		expect(h.t, "the configuration and the data", []any{status.Config, status.Data, status.Error}, []any{h.before.Config, v1.DataPresent, ""})
		if h.t.Failed() {
			h.t.Fatal(&h.log)
		}
		if holds(status) {
			return true
		}
		if since := &h.progress.ports.since; !since.IsZero() {
			*since = since.Add(-quietFor)
		}
		switch wanted := h.manifest(etcdFile) != ""; {
		case wanted && !h.etcdRuns():
			h.own.Start()
			h.write(h.etcdLog(), "")
		case !wanted && h.etcdRuns():
			h.own.Process.Signal(syscall.SIGTERM)
		case !wanted:
			h.must(os.RemoveAll(h.etcdLog()))
		}
		return false
	})
}

// finish runs the step to its end, checks that it has left nothing behind, and returns the answer's detail.
func (h *fragmentedHost) finish(shrinks bool) string {
	h.t.Helper()
	status := h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.Sequence == 1 && !s.Restarting })
	expect(h.t, "the outcome", status.Outcome, v1.OutcomeDone)
	expect(h.t, "the manifest", h.manifest(etcdFile), h.original)
	expect(h.t, "the files", h.files(), []string{etcdFile})
	expect(h.t, "the databases", must.Have(filepath.Glob(datadir.Database(h.DataDir)+"*"))(h.t), []string{datadir.Database(h.DataDir)})
	member := h.serving()
	expect(h.t, fmt.Sprint("the file has shrunk to ", member.DBSize), member.DBSize < h.spec.Instruction.Defragment.Bytes*6/10, shrinks)
	return status.Detail
}

func (h *fragmentedHost) hash() uint32 {
	return must.Have(h.cluster.Client.HashKV(h.t.Context(), h.own.ClientURL, 0))(h.t).Hash
}

func TestDefragmentsEachMinorVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.5.9", "3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			h := newFragmentedHost(t, version, 1)
			before := h.hash()
			expect(t, "the detail", h.finish(true), "")
			expect(t, "etcd's hash", h.hash(), before)
			h.cluster.Put("/after")
		})
	}
}

func TestAnInterruptedDefragmentationEndsWithEtcdRunning(t *testing.T) {
	t.Parallel()
	for point, killed := range map[string]struct {
		reach   func(*fragmentedHost)
		shrinks bool
	}{
		"before the stop": {reach: func(h *fragmentedHost) {
			h.report(h.spec)
			h.write(h.manifestPath(etcdFile), h.original) // as if the power had failed a moment earlier
		}},
		"during the stop": {reach: func(h *fragmentedHost) { h.report(h.spec) }},
		"during the copy": {reach: func(h *fragmentedHost) {
			h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.State == v1.StateStopped })
			h.write(datadir.Database(h.DataDir)+".tmp.etcdplan", "half a database")
		}},
		"after the copy": {shrinks: true, reach: func(h *fragmentedHost) {
			h.runUntil(func(v1.EtcdMemberStatus) bool { return h.progress.defragmentation.offline != nil })
			workertest.Eventually(h.t, "the copy has ended", h.progress.defragmentation.offline.succeeded)
		}},
		"during the start": {shrinks: true, reach: func(h *fragmentedHost) {
			h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.Sequence == 1 })
		}},
	} {
		t.Run(point, func(t *testing.T) {
			h := newFragmentedHost(t, "3.6.17", 1)
			before := h.hash()
			killed.reach(h)

			// The standby alone must put the manifest back, as after a reboot.
			standby := newAgent(h.Options, nil)
			t.Cleanup(standby.close)
			workertest.Eventually(t, "the manifest is back", func() bool {
				if h.manifest(etcdFile) == "" {
					h.own.Stop()
				}
				h.must(standby.standIn(t.Context()))
				return h.manifest(etcdFile) != ""
			})
			h.boot(h.Options)
			if detail := h.finish(killed.shrinks); killed.shrinks {
				expect(t, "the detail", detail, "")
			} else {
				expectText(t, detail, "keeps its old file", "was restarted")
			}
			expect(t, "etcd's hash", h.hash(), before)
		})
	}
}

func TestAFailedCopyBringsTheMemberBack(t *testing.T) {
	h := newFragmentedHost(t, "3.7.4", 1)
	h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.State == v1.StateStopped })
	// The new file cannot be created where a directory has its name.
	obstacle := datadir.Database(h.DataDir) + ".tmp.etcdplan"
	h.write(filepath.Join(obstacle, "file"), "")
	h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.Sequence == 1 })
	h.must(os.RemoveAll(obstacle))
	expectText(t, h.finish(false), "the defragmentation failed", "not empty")
}

func TestADefragmentationWithNoRoomStopsNothing(t *testing.T) {
	h := newFragmentedHost(t, "3.7.4", 1)
	_, total, err := fsutil.Space(h.DataDir)
	h.must(err)
	h.spec.Instruction.Defragment.BytesInUse = total
	status := h.report(h.spec)
	expect(t, "the outcome", []any{status.Outcome, status.Restarting}, []any{v1.OutcomeRefused, false})
	expectText(t, status.Detail, fmt.Sprintf("needs %d MiB for the new file", total>>20), "enlarge the disk")
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
}

func TestTheManifestGoesBackIfEtcdNeverStops(t *testing.T) {
	h := newFragmentedHost(t, "3.7.4", 1)
	h.spec.Instruction.Timeout.Duration = time.Second
	h.reportUntil(h.spec, func(s v1.EtcdMemberStatus) bool { return s.Sequence == 1 })
	expectText(t, h.finish(false), "the kubelet did not stop etcd")
}

func (h *fragmentedHost) addAPIServer() (content string) {
	content = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
  - name: kube-apiserver
    image: kube-apiserver
    command: [kube-apiserver, --etcd-servers=` + h.loopbackURL + `, --secure-port=` + strings.Split(h.unusedURL(), ":")[2] + "]\n"
	h.write(h.manifestPath(apiServerFile), content)
	h.api = must.Have(newAPIServerClient(h.link.config))(h.t)
	return content
}

func TestTheOnlyAPIServerStopsForADefragmentation(t *testing.T) {
	h := newFragmentedHost(t, "3.6.17", 1)
	server := h.addAPIServer()
	h.spec.Instruction.StopAPIServer = true
	h.runUntil(func(v1.EtcdMemberStatus) bool { return h.manifest(etcdFile) == "" })
	expect(t, "the API server's manifest while etcd is away", h.manifest(apiServerFile), "")
	h.runUntil(func(s v1.EtcdMemberStatus) bool { return !s.Restarting })
	expect(t, "the API server's manifest", h.manifest(apiServerFile), server)
	h.must(os.Remove(h.manifestPath(apiServerFile)))
	expect(t, "the detail", h.finish(true), "")
}

func mayHide(t *testing.T) bool {
	listener := must.Have(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()
	_, err := relay.Hide(t.Context(), listener.Addr().(*net.TCPAddr).AddrPort())
	if err != nil && !errors.Is(err, os.ErrPermission) && !errors.Is(err, errors.ErrUnsupported) {
		t.Fatal(err)
	}
	return err == nil
}

func TestTheLeadersLargeFileIsDefragmentedBehindTheRelay(t *testing.T) {
	t.Parallel()
	for name, relays := range map[string]bool{"with a relay": true, "with no relay": false} {
		t.Run(name, func(t *testing.T) {
			// A busy machine must cause no election, which would fail a write.
			h := newFragmentedHost(t, "3.6.17", 3, "--snapshot-count=10", "--snapshot-catchup-entries=10", "--election-timeout=3000")
			h.addAPIServer()
			apiServer := h.cluster.Client
			if relays {
				h.spec.Instruction.RelayTo, apiServer = h.cluster.Endpoints()[1:], h.cluster.Dial(h.loopbackURL)
			}
			h.runUntil(func(s v1.EtcdMemberStatus) bool { return s.State == v1.StateStopped })
			// The member misses more entries than the leader keeps.
			ctx, cancel := context.WithTimeout(t.Context(), workertest.Patience)
			defer cancel()
			for range 250 {
				must.Have(apiServer.Put(ctx, "/key", ""))(t)
			}
			// No client of the member's own address may reach a member that may yet freeze.
			direct := etcd.NewClient(h.credentials)
			defer direct.Close()
			h.runUntil(func(s v1.EtcdMemberStatus) bool {
				if d := &h.progress.defragmentation; d.online != nil && !d.judged {
					// The address is open once, while the agent connects to ask for the defragmentation. Holds waits for that to end.
					served := direct.HasQuorum(ctx, h.own.ClientURL) && (!d.hidden.Holds() || direct.HasQuorum(ctx, h.own.ClientURL))
					expect(t, "a client is served during the defragmentation", served, false)
				}
				return !s.Restarting
			})
			h.must(os.Remove(h.manifestPath(apiServerFile)))
			// An agent that lacks CAP_NET_ADMIN cannot hide the member, and so must not freeze it.
			shrinks := relays && mayHide(t)
			if detail := h.finish(shrinks); shrinks {
				expect(t, "the detail", detail, "")
				expectText(t, h.log.String(), "etcd defragments it behind the relay")
			} else {
				expectText(t, detail, "the leader sends its own file")
			}
		})
	}
}

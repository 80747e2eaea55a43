package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// healthy returns an adopted control plane of three nodes, of which n1 was inspected.
func healthy() *Facts {
	fast, quorum := cluster.Latency{Count: 1000, P99: 2 * time.Millisecond}, cluster.EndpointStatus{HasQuorum: true}
	n1 := inspection.Node{
		Name: "n1", At: now, Managed: true, Healthy: true, HasCAKey: true, ManifestsDir: "/manifests", DataDir: "/data", Etcd: new(quorum),
		Manifest: inspection.Manifest{File: "etcd.yaml"}, Data: inspection.Data{Present: true}, Process: inspection.Process{Running: true, Log: "/0.log"},
		Others:       []inspection.Other{{Name: "n2", Etcd: quorum, Clock: &cluster.Clock{}}, {Name: "n3", Etcd: quorum, Clock: &cluster.Clock{}}},
		Certificates: []inspection.Certificate{{Path: "/pki/ca.crt", NotAfter: now.AddDate(9, 0, 0)}, {Path: "/pki/peer.crt", Name: "etcd-peer", NotAfter: now.AddDate(1, 0, 0)}},
		Disks:        []inspection.Disk{{Dir: "/data", Free: 5 << 30, Total: 10 << 30}},
		Vitals:       &cluster.Vitals{LogSync: fast, Commit: fast, DatabaseBytes: 100 << 20, Quota: 2 << 30},
	}
	plan := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "cp"}, Spec: v1.EtcdLifecyclePlanSpec{StaticPods: &v1.StaticPods{}}}
	api := &API{Kubernetes: version.Of("1.34.3"), Plans: []Plan{{EtcdLifecyclePlan: plan}}, Install: &Install{Namespace: "ns", Manager: &appsv1.Deployment{}, Agent: &appsv1.DaemonSet{}}}
	for _, name := range []string{"n1", "n2", "n3"} {
		api.Nodes = append(api.Nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kubeadm.ControlPlaneLabel: ""}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
		api.Install.Agents = append(api.Install.Agents, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "on-" + name}, Spec: corev1.PodSpec{NodeName: name},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	api.Install.Managers = slices.Clone(api.Install.Agents[:2])
	f := &Facts{Now: now, API: api, Nodes: []inspection.Node{n1}}
	f.set("Ready", "True", v1.ReasonReconciled, "all healthy")
	f.set(v1.BackedUpCondition, "True", v1.ReasonBackupCurrent, "the bucket is current")
	return f
}

func (f *Facts) set(condition string, status metav1.ConditionStatus, reason, message string) {
	apimeta.SetStatusCondition(&f.API.Plans[0].Status.Conditions, metav1.Condition{Type: condition, Status: status, Reason: reason, Message: message})
}

// loseQuorum leaves n1 with no API server and no quorum. It returns the survey, in which n2 and n3 do not answer.
func (f *Facts) loseQuorum() []survey.Node {
	n := &f.Nodes[0]
	f.API, n.Healthy, n.Etcd.HasQuorum, n.Survey = nil, false, false, &survey.Survey{ClusterID: "c"}
	for _, name := range []string{"n1", "n2", "n3"} {
		n.Survey.Nodes = append(n.Survey.Nodes, survey.Node{Name: name, Member: v1.Peer{ID: name, Name: name}})
	}
	n.Others = []inspection.Other{{Name: "n2", Etcd: cluster.EndpointStatus{Error: "does not answer"}}, {Name: "n3", Etcd: cluster.EndpointStatus{Error: "does not answer"}}}
	own := &n.Survey.Nodes[0]
	own.Local, own.EtcdAnswers, own.Report = true, true, withLog()
	return n.Survey.Nodes
}

func withLog() *survey.Report { return &survey.Report{ClusterID: "c", Log: &survey.Log{Revision: 9}} }

// crash stops the member on n1, while n2 keeps the quorum.
func (f *Facts) crash(lastExit string) {
	nodes := f.loseQuorum()
	nodes[0].EtcdAnswers, nodes[1].EtcdHasQuorum = false, true
	f.Nodes[0].Etcd.Error, f.Nodes[0].Process = "does not answer", inspection.Process{Log: "/0.log", LastExit: lastExit}
}

func TestAHealthyClusterPassesEveryCheck(t *testing.T) {
	var passed []Check
	for _, f := range Judge(*healthy()).Findings {
		if passed = append(passed, f.Check); f.Result != OK {
			t.Errorf("got %+v", f)
		}
	}
	want := []Check{Certificates, FreeSpace, Manifests, Members, Quorum, Database, Versions, Nodes, Controller, Agents, Plans, Backups, Clocks, DiskLatency}
	if !slices.Equal(passed, want) {
		t.Errorf("got the checks %v, want %v", passed, want)
	}
}

// Each fault must give exactly one warning or problem. That finding begins with the first part, and has the other parts.
func TestEachFaultHasOneFindingWithItsFix(t *testing.T) {
	type node = inspection.Node
	noSpace := []cluster.Alarm{{Kind: cluster.AlarmNoSpace, MemberID: "1"}, {Kind: cluster.AlarmNoSpace, MemberID: "2"}}
	for want, fault := range map[string]func(*Facts, *node){
		"Problem FreeSpace|10.0 MiB free|`du -xhd1 /data`": func(_ *Facts, n *node) { n.Disks[0].Free = 10 << 20 },
		"Problem FreeSpace|`du -xhd1 '/a b'\\''; c'`":      func(_ *Facts, n *node) { n.Disks[0] = inspection.Disk{Dir: "/a b'; c"} },
		"Warning FreeSpace|too little for a snapshot":      func(_ *Facts, n *node) { n.Disks[0].Free = 200 << 20 },
		"Warning FreeSpace|under 15%":                      func(_ *Facts, n *node) { n.Disks[0].Free = 1 << 30 },
		"Warning DiskLatency|log|over 30ms|faster disk":    func(_ *Facts, n *node) { n.Vitals.LogSync.P99 = 30 * time.Millisecond },
		"Warning DiskLatency|commits|under 25ms":           func(_ *Facts, n *node) { n.Vitals.Commit.P99 = 30 * time.Millisecond },
		"Problem Clocks|[n2]|at least 1.2s ahead of the clock of n3": func(_ *Facts, n *node) {
			*n.Others[0].Clock, *n.Others[1].Clock = cluster.Clock{Least: 6e8, Most: 7e8}, cluster.Clock{Least: -7e8, Most: -6e8}
		},

		"Warning Database|80%|`etcdplan usage --plan cp -n ns --cluster prod`": func(f *Facts, n *node) {
			f.API.Target, n.Vitals.DatabaseBytes = []string{"--cluster", "prod"}, 1700<<20
		},
		"Warning Database|[ns/s-1]|`etcdplan usage --plan store -n ns`": func(f *Facts, _ *node) {
			store := f.API.Plans[0].DeepCopy()
			store.Name, store.Spec.StaticPods = "store", nil
			f.API.Plans = append(f.API.Plans, Plan{EtcdLifecyclePlan: store})
			f.Members = []Member{{Name: "s-1", Plan: "ns/store", Pod: &f.API.Install.Agents[0], Vitals: cluster.Vitals{DatabaseBytes: 9, Quota: 10}}}
		},
		"Warning Database|`etcdplan usage --local --pki-dir=/pki` as root on n1": func(f *Facts, n *node) {
			f.API, n.RecoverFlags, n.Vitals.DatabaseBytes = nil, []string{"--pki-dir=/pki", "--data-dir=/data"}, 1700<<20
		},

		"Problem Paths|[n1]|Leave etcd.yaml alone|`--set agent.paths.data=/mnt/etcd`": func(_ *Facts, n *node) {
			n.ByAgent, n.Doubts = true, []inspection.Doubt{{Flag: "data-dir", Read: "/var/lib/etcd", Used: "/mnt/etcd"}}
		},
		"Problem Paths|`--set agent.paths.data=/var/lib/etcd/`": func(_ *Facts, n *node) {
			n.ByAgent, n.Doubts = true, []inspection.Doubt{{Flag: "data-dir", Read: "/mnt/etcd", Used: "/var/lib/etcd"}}
		},
		"Problem Paths|Leave etcd.yaml alone|`--set agent.paths.pki=/srv/pki`": func(_ *Facts, n *node) {
			n.Etcd, n.NoClient, n.HasCAKey, n.Managed = nil, "no such file", false, false
			n.ByAgent, n.Doubts = true, []inspection.Doubt{{Flag: "pki-dir", Read: "/etc/kubernetes/pki/etcd", Used: "/srv/pki"}}
		},
		"Problem Paths|give --data-dir": func(f *Facts, n *node) {
			f.loseQuorum()
			n.Doubts = []inspection.Doubt{{Flag: "data-dir", Read: "/var/lib/etcd"}}
		},
		"Problem Nodes|n9, is not part of the cluster|`etcdplan doctor --local`": func(f *Facts, _ *node) {
			f.Here, f.Foreign = &inspection.Node{Name: "n9", Manifest: inspection.Manifest{File: "etcd.yaml"}}, true
		},
		"Problem Members|permission denied|its permissions": func(f *Facts, _ *node) { f.crash("open /data/member/wal/0.wal: permission denied") },

		"Warning Certificates|peer.crt will expire|no restart": func(_ *Facts, n *node) { n.Certificates[1].NotAfter = now.AddDate(0, 0, 29) },
		"Problem Certificates|ca.crt expired|signs the CA":     func(_ *Facts, n *node) { n.Certificates[0].NotAfter = now.Add(-time.Second) },
		"Problem Certificates|valid only from|timedatectl":     func(_ *Facts, n *node) { n.Certificates[1].NotBefore = now.Add(time.Hour) },
		"Problem Certificates|Have your CA":                    func(_ *Facts, n *node) { n.HasCAKey, n.Certificates[1].NotAfter = false, now.Add(-time.Second) },
		"Warning Certificates|no ca.key|etcdplan-etcd-client":  func(_ *Facts, n *node) { n.HasCAKey, n.Managed = false, false },

		"Warning Certificates|Replace etcd's CA before it": func(_ *Facts, n *node) { n.Certificates[0].NotAfter = now.AddDate(0, 0, 29) },
		"Problem Certificates|`etcdplan renew-certificates --pki-dir=/pki` as root|`kubeadm certs renew all`": func(_ *Facts, n *node) {
			n.RecoverFlags, n.Certificates[1].NotAfter = []string{"--pki-dir=/pki", "--peer-port=1"}, now.Add(-time.Second)
			n.Certificates = append(n.Certificates, inspection.Certificate{Path: "/apiserver.crt", Name: "apiserver", NotAfter: now.Add(-time.Second)})
		},
		"Problem Certificates|-> Run `kubeadm certs renew all`": func(_ *Facts, n *node) {
			n.Certificates[1] = inspection.Certificate{Path: "/apiserver.crt", Name: "apiserver", NotAfter: now.Add(-time.Second)}
		},

		"Problem Database|NOSPACE|`etcdplan quota 4GiB` as root on n1": func(_ *Facts, n *node) { n.Etcd.Alarms = noSpace },
		"Problem Database|NOSPACE|etcdctl defrag":                      func(_ *Facts, n *node) { n.Etcd.Alarms, n.Managed = noSpace, false },
		"Problem Database|cannot cure it: the keys fill it -> Delete keys.": func(_ *Facts, n *node) {
			n.Etcd.Alarms, n.CureReason, n.CureMessage = noSpace, cure.ReasonDataTooLarge, "the keys fill it. Delete keys"
		},
		"Problem Database|CORRUPT for the member a1|member remove": func(_ *Facts, n *node) { n.Etcd.Alarms = []cluster.Alarm{{Kind: cluster.AlarmCorrupt, MemberID: "a1"}} },

		"Problem Members|no space left|Free some space":   func(f *Facts, _ *node) { f.crash("write: no space left on device") },
		"Problem Members|`ss -ltnp`":                      func(f *Facts, _ *node) { f.crash("bind: address already in use") },
		"Problem Members|no log|systemctl status kubelet": func(f *Facts, n *node) { f.crash(""); n.Process.Log = "" },
		"Problem Members|password=***":                    func(f *Facts, _ *node) { f.crash("bad password=hunter2") },
		"Problem Members|cut off from the quorum|2380":    func(f *Facts, _ *node) { f.loseQuorum()[1].EtcdHasQuorum = true },
		"Warning Members|restarting etcd|Wait":            func(f *Facts, n *node) { f.crash("received signal"); n.Hold.RestartBegan = &now },
		"Problem Members|puts the old manifest back":      func(f *Facts, n *node) { f.crash("panic: new"); n.Hold.RestartBegan = &now },
		"Problem Manifests|`cp /copy /manifests/etcd.yaml`": func(f *Facts, n *node) {
			f.crash("")
			n.Manifest = inspection.Manifest{Expected: true, Backup: "/copy"}
		},

		"Problem Quorum|`etcdplan recover --stopped=n2,n3` as root on n1": func(f *Facts, _ *node) { f.loseQuorum() },
		"Problem Quorum|n1 runs|--stopped=n2,n3": func(f *Facts, n *node) {
			// An etcd that starts with no quorum serves no client.
			f.loseQuorum()[0].EtcdAnswers, n.Etcd.Error = false, "does not answer"
		},
		"Problem Quorum|Bring etcd back on n2":          func(f *Facts, _ *node) { f.loseQuorum()[1].Report = withLog() },
		"Problem Quorum|n2 runs;|Recover nothing|2380":  func(f *Facts, _ *node) { f.loseQuorum()[1].EtcdAnswers = true },
		"Problem Quorum|is rejected|Recover nothing":    func(f *Facts, n *node) { f.loseQuorum(); n.Others[0].Etcd.TLSFailure = true },
		"Problem Quorum|needs the plan's bucket":        func(f *Facts, _ *node) { f.loseQuorum()[0].Report.Log = nil },
		"Problem Quorum|has begun on n2 -> Let it":      func(f *Facts, _ *node) { f.loseQuorum()[1].Report = &survey.Report{Recovering: true} },
		"Problem Recovery|interrupted|etcdplan restore": func(f *Facts, n *node) { f.loseQuorum(); n.Hold.Command = "restore" },
		"Problem Recovery|a recovery on n2 has stopped": func(f *Facts, n *node) { f.loseQuorum(); n.Hold = inspection.Hold{Stopped: true, By: "n2"} },
		"Problem Certificates|TLS handshake": func(f *Facts, n *node) {
			f.loseQuorum()
			n.Etcd = &cluster.EndpointStatus{Error: "fails the TLS handshake", TLSFailure: true}
		},

		"Problem Versions|1.31.9|1.32 or later":    func(f *Facts, _ *node) { f.API.Kubernetes = version.Of("1.31.9") },
		"Problem Nodes|[n3]|not Ready":             func(f *Facts, _ *node) { f.API.Nodes[2].Status.Conditions = nil },
		"Problem Controller|has no controller":     func(f *Facts, _ *node) { f.API.Install.Manager = nil },
		"Problem Controller|has no pod":            func(f *Facts, _ *node) { f.API.Install.Managers = nil },
		"Warning Controller|only pod|2 replicas":   func(f *Facts, _ *node) { f.API.Install.Managers = f.API.Install.Managers[:1] },
		"Warning Controller|every pod|delete pod":  func(f *Facts, _ *node) { f.API.Install.Managers[1].Spec.NodeName = "n1" },
		"Warning Controller|[n2]|runs on a worker": func(f *Facts, _ *node) { f.API.Nodes[1].Labels = nil },
		"Problem Agents|[n3]|describe daemonset":   func(f *Facts, _ *node) { f.API.Install.Agents = f.API.Install.Agents[:2] },
		"Problem Agents|[n1]|the image i cannot be pulled": func(f *Facts, _ *node) {
			waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
			f.API.Install.Agents[0].Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Image: "i", State: waiting}}}
		},

		"Problem Plans|stale: no leader -> Run 'x'.":     func(f *Facts, _ *node) { f.API.Plans[0].Stale = "No leader. Run 'x'" },
		"Problem Plans|not ready (HostError): full":      func(f *Facts, _ *node) { f.set("Ready", "False", v1.ReasonHostError, "full") },
		"Warning Plans|etcdplan resume --plan cp -n ns":  func(f *Facts, _ *node) { f.API.Plans[0].Spec.Suspend = true },
		"Warning Plans|it is small (a; b) -> Enlarge it": func(f *Facts, _ *node) { f.API.Plans[0].Status.Warnings = []string{"it is small (a; b); enlarge it"} },
		"Problem Backups|differs|backup now":             func(f *Facts, _ *node) { f.set(v1.BackedUpCondition, "False", v1.ReasonRestoreTestFailed, "differs") },
		"Problem Members|[ns/s-1]|it lags|logs s-1-0|`etcdplan replace a1 --plan cp -n ns --context prod`": func(f *Facts, _ *node) {
			f.set(v1.AvailableCondition, "True", v1.ReasonQuorumHeld, "")
			f.API.Target, f.API.Plans[0].Spec.StaticPods = []string{"--context", "prod"}, nil
			f.API.Plans[0].Status.Members = []v1.MemberStatus{{Name: "s-1", ID: "a1", Message: "it lags"}}
		},
	} {
		facts := healthy()
		fault(facts, &facts.Nodes[0])
		var got []string
		for _, f := range Judge(*facts).Findings {
			if f.Result == Warning || f.Result == Problem {
				got = append(got, fmt.Sprintf("%s %s %v %s -> %s", f.Result, f.Check, f.Subjects, f.Message, f.Fix))
			}
		}
		parts := strings.Split(want, "|")
		if len(got) != 1 || !strings.HasPrefix(got[0], parts[0]) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(got[0], part) }) {
			t.Errorf("want %q, got\n%s", parts, strings.Join(got, "\n"))
		}
	}
}

func TestARolloutAndAnInexactClockAreNoFindings(t *testing.T) {
	f := healthy()
	f.set("Ready", "False", v1.ReasonProgressing, "restarting n2")
	*f.Nodes[0].Others[0].Clock = cluster.Clock{Least: 9e8, Most: 19e8}
	if report := Judge(*f); report.Problems+report.Warnings > 0 {
		t.Errorf("got\n%s", strings.Join(report.Lines(), "\n"))
	}
}

func TestAFleetsCommonFaultIsOneFinding(t *testing.T) {
	f := healthy()
	for i := range 100 {
		plan := f.API.Plans[0].DeepCopy()
		plan.Name = fmt.Sprint("p", i)
		f.API.Plans = append(f.API.Plans, Plan{plan, "No leader. Run 'x'"})
	}
	if report := Judge(*f); report.Problems != 1 || !strings.Contains(strings.Join(report.Lines(), "\n"), "ns/p4 and 95 more: the report is stale") {
		t.Errorf("got\n%s", strings.Join(report.Lines(), "\n"))
	}
}

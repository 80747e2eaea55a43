package planner_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// hostEvents happen to each of the hosts that a command names.
var hostEvents = map[string]func(*model.Cluster, *model.Host){
	"hang":               func(_ *model.Cluster, h *model.Host) { h.Hung = true },
	"power-off":          func(_ *model.Cluster, h *model.Host) { h.PowerOff() },
	"runner-down":        func(_ *model.Cluster, h *model.Host) { h.Reporting = false },
	"unmount":            func(_ *model.Cluster, h *model.Host) { h.Actual.Data = v1.DataLost },
	"wipe":               func(c *model.Cluster, h *model.Host) { h.Actual.Data = v1.DataLost; lostLongAgo(c, h) },
	"old-data":           func(_ *model.Cluster, h *model.Host) { h.Actual.Data = v1.DataPresent },
	"rebootstrap":        func(_ *model.Cluster, h *model.Host) { h.Rebootstrapped = true },
	"lag":                func(_ *model.Cluster, h *model.Host) { h.Lagging = true },
	"diverge":            func(_ *model.Cluster, h *model.Host) { h.Diverged = true },
	"fail-hash":          func(_ *model.Cluster, h *model.Host) { h.HashFault = "context deadline exceeded" },
	"joining":            func(_ *model.Cluster, h *model.Host) { h.Actual.Joining = true },
	"joined":             func(_ *model.Cluster, h *model.Host) { h.Actual.Joining = false },
	"api-server-returns": func(c *model.Cluster, h *model.Host) { h.Actual.APIServer.ReturnedAt = new(metav1.NewTime(c.Now)) },
	"no-api-server":      func(_ *model.Cluster, h *model.Host) { h.Actual.APIServer = nil },
	"distrust":           func(_ *model.Cluster, h *model.Host) { h.Distrusted = true },
	"fill-disk":          func(_ *model.Cluster, h *model.Host) { h.DiskFull = true },
	"keeps-free-pages":   func(_ *model.Cluster, h *model.Host) { h.KeepsFreePages = true },
	"slow-disk":          func(_ *model.Cluster, h *model.Host) { h.SlowDisk = true },
	"clock-behind":       func(_ *model.Cluster, h *model.Host) { h.ClockError = -90 * time.Minute },
	"host-error":         func(_ *model.Cluster, h *model.Host) { h.Actual.Error = "read-only file system" },
	"leave":              func(_ *model.Cluster, h *model.Host) { h.Leaving = true },
	"lead":               func(c *model.Cluster, h *model.Host) { c.Leader = h.Actual.MemberID },
	"expire":             func(c *model.Cluster, h *model.Host) { h.Actual.CertificateNotAfter = new(metav1.NewTime(c.Now)) },
	"list-learner":       func(c *model.Cluster, h *model.Host) { c.AddMember(h.PeerURL, true) },
	"rebuild":            func(c *model.Cluster, h *model.Host) { h.Rebuild(); lostLongAgo(c, h) },
	"graft":              func(_ *model.Cluster, h *model.Host) { h.Rebootstrapped, h.Grafted = false, true },
	"outside-learner": func(c *model.Cluster, h *model.Host) {
		c.StartMember(h, c.AddMember(h.PeerURL, true), c.Journal.Baseline)
	},
	"outside-voter": func(c *model.Cluster, h *model.Host) {
		c.StartMember(h, c.AddMember(h.PeerURL, false), c.Journal.Baseline)
	},
	"corrupt": func(c *model.Cluster, h *model.Host) {
		h.Diverged, c.Alarms = true, append(c.Alarms, cluster.Alarm{Kind: cluster.AlarmCorrupt, MemberID: h.Actual.MemberID})
	},
	"api-server":       func(_ *model.Cluster, h *model.Host) { h.AddAPIServer() },
	"break-api-server": func(_ *model.Cluster, h *model.Host) { h.APIServerBroken = true },
	"unevictable":      func(_ *model.Cluster, h *model.Host) { h.Unevictable = []string{"shop/db-0 (a disruption budget)"} },
	"depend-on-m1":     func(c *model.Cluster, h *model.Host) { h.Actual.APIServer.Endpoints = []string{c.Hosts[0].ClientURL} },
	"old-spelling": func(_ *model.Cluster, h *model.Host) {
		h.Actual.Manifest.Flags, _ = etcdflags.Translate(h.Actual.Manifest.Flags, 5)
	},
	"legacy": func(_ *model.Cluster, h *model.Host) {
		h.Actual.Config = new(plan.LegacyConfig(h.Actual.Config.Version))
	},
	"reappear": func(c *model.Cluster, h *model.Host) {
		h.Actual.Manifest.SetAside.ReappearedAt = new(metav1.NewTime(c.Now))
	},
	"time-out": func(_ *model.Cluster, h *model.Host) {
		h.Actual.Outcome, h.Actual.Detail = v1.OutcomeTimedOut, "its API server is not ready"
	},
	"deselect":    func(_ *model.Cluster, h *model.Host) { h.Leaving, h.Former = true, true },
	"delete-node": func(_ *model.Cluster, h *model.Host) { h.DeleteNode() },
	"outside":     func(_ *model.Cluster, h *model.Host) { h.Outside = true },
	"select":      func(_ *model.Cluster, h *model.Host) { h.Outside = false },
	"cordon":      func(_ *model.Cluster, h *model.Host) { h.Node.Cordoned = true },
	"uncordon":    func(_ *model.Cluster, h *model.Host) { h.Node.Cordoned = false },
	"zone-b":      func(_ *model.Cluster, h *model.Host) { h.Zone = "b" },
	"tuned": func(_ *model.Cluster, h *model.Host) {
		h.Actual.Manifest.AdoptedFlags = map[string]string{"snapshot-count": "10", "cipher-suites": "of-" + h.Actual.MemberID, "cors": h.Name}
	},
	"unreachable":    func(_ *model.Cluster, h *model.Host) { h.Unreachable = true },
	"call-it-m1":     func(_ *model.Cluster, h *model.Host) { h.MemberName = "m1" },
	"call-it-odd":    func(_ *model.Cluster, h *model.Host) { h.MemberName = "odd" },
	"no-metrics":     func(_ *model.Cluster, h *model.Host) { h.Actual.Manifest.HealthURL = "" },
	"unschedulable":  func(_ *model.Cluster, h *model.Host) { h.Actual.Waiting = "no node can take its pod" },
	"unready":        func(_ *model.Cluster, h *model.Host) { h.Unready = true },
	"on-one-node":    func(_ *model.Cluster, h *model.Host) { h.Actual.Pod.Node = "crowded" },
	"join":           (*model.Cluster).JoinWithEtcd,
	"join-no-etcd":   (*model.Cluster).JoinWithoutEtcd,
	"machine":        (*model.Cluster).AddMachine,
	"delete-machine": (*model.Cluster).DeleteMachine,
	"can-bootstrap":  func(_ *model.Cluster, h *model.Host) { h.Actual.Manifest.CanFound = true },
	"joined-last":    func(c *model.Cluster, h *model.Host) { h.Actual.Manifest.InitialMembers = int32(len(c.Members)) },
	"exit":           func(_ *model.Cluster, h *model.Host) { h.EarlierExits++ },
	"mount":          func(_ *model.Cluster, h *model.Host) { h.Actual.Data = v1.DataPresent },
	"recover":        func(_ *model.Cluster, h *model.Host) { h.Recover() },
	"kill":           func(_ *model.Cluster, h *model.Host) { h.Killed = true },
	"partition":      (*model.Cluster).Partition,
}

// lostLongAgo dates the loss of a member's data back, past the time that a disk gets to mount.
func lostLongAgo(c *model.Cluster, h *model.Host) {
	for i, member := range c.Journal.Members {
		if member.PeerURL == h.PeerURL {
			c.Journal.Members[i].DataLostSince = new(metav1.NewMicroTime(c.Now.Add(-2 * time.Minute)))
		}
	}
}

type backup struct {
	journal v1.EtcdJournalSpec
	hosts   []cluster.Host
}

func (s *story) applyEvent(command string, args []string) {
	c := s.cluster
	switch command {
	case "wait":
		d, err := time.ParseDuration(args[0])
		s.must(err)
		c.Now = c.Now.Add(d)
	case "flap":
		s.flap(args)
	case "write":
		if c.HasQuorum() {
			c.Revision += int64(s.number(args[0]))
			c.React()
		}
	case "rewind":
		c.Rewind(c.Revision-int64(s.number(args[0])), s.hosts(args[1:])...)
	case "lose-everything":
		s.cluster = model.Empty(len(c.Hosts))
		s.cluster.Capabilities, s.cluster.SnapshotUse = cluster.PodCapabilities, c.SnapshotUse
	case "retire-pvcs":
		c.SnapshotUse.Retired = true
	case "new-controller":
		c.HighestRevision = nil
	case "raise-quota":
		for _, host := range s.hosts(args[1:]) {
			raiseQuota(host, args[0])
		}
	case "etcdplan-quota":
		for _, host := range s.hosts(args[1:]) {
			config, flags := host.Actual.Config, map[string]string{}
			maps.Copy(flags, config.Flags)
			flags[etcdflags.Quota] = args[0]
			c.RestartOn(host, new(plan.NewConfig(config.Version, config.Image, flags)))
			host.Actual.RaisedQuota = etcdflags.QuotaBytes(flags)
		}
		c.Settle()
	case "quotas":
		for _, host := range c.Hosts {
			if config := host.Actual.Config; config != nil {
				s.printf("%s %s, may forget %d", host.Name, config.Flags[etcdflags.Quota], host.Spec.CommittedQuota)
			}
		}
	case "forget-quota":
		for _, host := range s.hosts(args) {
			host.Actual.RaisedQuota = 0
		}
	case "restore-snapshot":
		s.restoreSnapshot(args[0])
	case "settle":
		c.Settle()
	case "compact":
		c.Compact()
	case "kubeadm":
		c.BecomeKubeadm()
	case "kubernetes":
		c.Kubeadm = version.KubeadmOf(args[0])
	case "pods":
		c.Capabilities = cluster.PodCapabilities
	case "bucket-fault":
		c.BucketFault = strings.Join(args, " ")
	case "publish-fault":
		c.PublishFault = strings.Join(args, " ")
	case "peer-fault":
		c.JoinPeerError = strings.Join(args, " ")
	case "fault":
		if c.Degraded = nil; len(args) > 0 {
			c.Degraded = &cluster.Event{Reason: args[0], Message: strings.Join(args[1:], " ")}
		}
	case "service":
		var served []string
		for _, h := range c.Hosts {
			if h.Status.Pod.InService {
				served = append(served, h.Name)
			}
		}
		s.printf("minAvailable=%d service=%v voters=%d snapshot=%q", c.MinAvailable, served, len(c.Members), c.Decide(s.plan()).Status.Snapshot)
	case "window":
		c.WindowsOpen = false
		s.spec["windows"] = []any{map[string]any{"duration": args[0], "timeZone": args[1], "schedule": strings.Join(args[2:], " ")}}
	case "owner":
		c.MembershipOwner = strings.Join(args, " ")
	case "machine-fault":
		c.MachineError = strings.Join(args, " ")
	case "evict":
		s.printf("%s: allowed=%t", args[0], c.EvictGuard(s.host(args[0])))
	case "add-host":
		c.AddHost()
	case "db-size":
		c.DBSize, c.Revision = int64(s.number(args[0])), c.Revision+1
	case "nospace":
		c.Fill(c.Hosts[0].Quota())
	case "alarm":
		c.Alarms = append(c.Alarms, cluster.Alarm{Kind: cluster.AlarmNoSpace, MemberID: c.Leader})
	case "crashes":
		c.Crashes = func(host string, config v1.MemberConfig) bool { return matches(args, host, config) }
	case "check-fails":
		c.Preflight = func(host string, config v1.MemberConfig) v1.CheckResult {
			if !matches(args[1:], host, config) {
				return v1.CheckResult{}
			}
			return v1.CheckResult{Reason: args[0], Message: "an error about " + args[1]}
		}
	case "forget-endpoints":
		c.Endpoints = nil
	case "decide":
		s.printOutcome(c.Decide(s.plan()))
	case "pass":
		c.React()
		c.Apply(c.Decide(s.plan()))
	case "claim-only":
		s.claimOnly()
	case "delete-journal":
		c.Journal = v1.EtcdJournalSpec{}
	case "first-release-failure":
		c.Journal.Failure.Rollout, c.Journal.Failure.OnFailure, c.Journal.Failure.Listed = "", "", nil
	case "backup-journal":
		s.backup = backup{journal: *c.Journal.DeepCopy()}
	case "backup":
		s.backup = backup{journal: *c.Journal.DeepCopy()}
		for _, host := range c.Hosts {
			s.backup.hosts = append(s.backup.hosts, host.Host)
		}
	case "restore":
		c.Journal = s.backup.journal
		for i, saved := range s.backup.hosts {
			c.Hosts[i].Spec, c.Hosts[i].Status = saved.Spec, saved.Status
		}
	default:
		event, known := hostEvents[command]
		if !known {
			s.t.Fatalf("unknown command %q", command)
		}
		for _, name := range args {
			if strings.HasPrefix(command, "join") && name == fmt.Sprint("m", len(c.Hosts)+1) {
				c.AddHost()
			}
			event(c, s.host(name))
		}
	}
}

var deadline = regexp.MustCompile(`keeps answering until \S+Z`)

// flap freezes hosts for 6 s in every 7.5, with a decision every 1.5 s, and prints the steps and each new message.
func (s *story) flap(args []string) {
	length, err := time.ParseDuration(args[0])
	s.must(err)
	c, told := s.cluster, map[string]bool{}
	for tick, end := 0, c.Now.Add(length); c.Now.Before(end); tick, c.Now = tick+1, c.Now.Add(1500*time.Millisecond) {
		for _, arg := range args[1:] {
			name, inBetween := strings.CutPrefix(arg, "!")
			host := s.host(name)
			host.Hung = tick%5 < 4 != inBetween && host.Actual.MemberID == "a"+name[1:]
		}
		c.React()
		d := c.Decide(s.plan())
		c.Apply(d)
		gist := deadline.ReplaceAllString(d.Message, "keeps answering for long enough")
		if s.printEvents(d); !told[gist] && d.Journal.Step == nil {
			s.printf("  (%s: %s)", d.Reason, gist)
		}
		told[gist] = true
	}
}

// raiseQuota edits a manifest by hand. Its agent then no longer finds the plan's quota in it.
func raiseQuota(host *model.Host, bytes string) {
	config, manifest := host.Actual.Config, host.Actual.Manifest
	declared := maps.Clone(config.Flags)
	delete(declared, etcdflags.Quota)
	host.Actual.Config, manifest.Flags = new(plan.NewConfig(config.Version, config.Image, declared)), map[string]string{etcdflags.Quota: bytes}
	manifest.AdoptedFlags = manifest.Flags
}

// restoreSnapshot acts like `etcdplan restore` on every host. The backup is the snapshot, and each manifest gets this version.
func (s *story) restoreSnapshot(etcdVersion string) {
	c := s.cluster
	s.applyEvent("restore", nil)
	c.ClusterVersion = version.Version{Major: 3, Minor: version.Of(etcdVersion).Minor}
	for _, host := range c.Hosts {
		host.Actual.Sequence, host.Actual.Incarnation = host.Actual.Sequence+1_000_000_000, host.Actual.Incarnation+"+"
		host.Actual.BeforeRestore = host.Actual.Config
		c.RestartOn(host, new(plan.NewConfig(etcdVersion, "", nil)))
	}
	c.Settle()
}

// claimOnly runs up to the next step, and stops just after that step is written to the journal.
func (s *story) claimOnly() {
	for range 20 {
		s.cluster.Settle()
		d := s.cluster.Decide(s.plan())
		if d.Claimed {
			d.Journal.Step.HeldUntil = new(metav1.NewMicroTime(s.cluster.Now.Add(5 * time.Second)))
			s.cluster.Journal = d.Journal
			s.printEvents(d)
			return
		}
		s.cluster.Apply(d)
	}
	s.t.Fatal("no step was claimed")
}

// matches reports whether args select this configuration on this host. args are a version or a flag's name, and
// optionally some hosts.
func matches(args []string, host string, config v1.MemberConfig) bool {
	if len(args) == 0 {
		return false
	}
	_, hasFlag := config.Flags[args[0]]
	hasCAs := (args[0] == "both-cas" && config.TrustedCAs != "") || (args[0] == "one-ca" && config.TrustedCAs == "")
	return (hasFlag || hasCAs || config.Version == args[0]) && (len(args) == 1 || slices.Contains(args[1:], host))
}

func (s *story) hosts(names []string) (hosts []*model.Host) {
	for _, name := range names {
		hosts = append(hosts, s.host(name))
	}
	return hosts
}

func (s *story) host(name string) *model.Host {
	i := slices.IndexFunc(s.cluster.Hosts, func(h *model.Host) bool { return h.Name == name })
	if i < 0 {
		s.t.Fatalf("no host %q", name)
	}
	return s.cluster.Hosts[i]
}

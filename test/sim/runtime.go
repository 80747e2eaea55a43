package sim

import (
	"slices"
	"strconv"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

// The runtimes, as a script's first word.
const (
	onHosts = "hosts"
	inPods  = "pods"
	onNodes = "nodes"
)

const (
	passTakes = time.Second
	// startTime is long enough for one pass to see a restarting member down.
	startTime = 3 * passTakes / 2
	// etcdLooksEvery is how often etcd reconsiders its cluster version.
	etcdLooksEvery = 4 * time.Second
)

// start builds the cluster from a script's first line: RUNTIME HOSTS running|empty, and then the first plan.
func (w *world) start(words []string) {
	w.runtime = words[0]
	if w.runtime == inPods {
		w.object.Spec.Pods = &v1.Pods{}
	} else {
		w.object.Spec.StaticPods = &v1.StaticPods{}
	}
	w.edit(words[3:])
	w.previous = w.object.Spec.DeepCopy()

	switch hosts := must(strconv.Atoi(words[1])); {
	case words[2] == "empty":
		w.Cluster = model.Empty(hosts)
	case w.runtime == onNodes:
		w.Cluster = model.Running(w.plan, 0)
		w.BecomeKubeadm()
		for _, host := range w.Hosts {
			w.AddMachine(host)
		}
	default:
		w.Cluster = model.Running(w.plan, hosts)
	}
	if w.runtime == inPods {
		w.Capabilities = cluster.PodCapabilities
	}
	if w.hasCA {
		w.UseCA(time.Time{})
	}
	w.WindowsOpen, w.StartTime = false, startTime
	w.api, w.past, w.leader = newAPI(), newPast(w.plan), w.newController()
	w.created = words[2] == "empty"
	w.watch(w.runPlatform)
}

// wait moves the clock. A delayed call arrives at the last moment before its deadline.
func (w *world) wait(d time.Duration) {
	then := w.Now.Add(d)
	w.delayedCalls = slices.DeleteFunc(w.delayedCalls, func(call delayedCall) bool {
		due := !then.Before(call.deadline)
		if due {
			call.arrive()
		}
		return due
	})
	w.watch(func() {
		settles := then.Truncate(etcdLooksEvery).After(w.Now)
		if w.Now = then; settles {
			w.Settle()
		}
		w.runPlatform()
	})
}

// runPlatform does what happens around the controller: Machines are deleted, and slots for pods are added and removed.
func (w *world) runPlatform() {
	for _, event := range w.RunMachines() {
		w.printf("  ~ %s", event)
	}
	for _, host := range w.Hosts {
		if host.Leaving && host.Node.Ready && w.MemberOn(host) == nil && w.HasQuorum() && !w.APIServerUp(host) {
			// Its kubelet can no longer report.
			host.Node.Ready = false
		}
	}
	w.CheckQuota()
	w.runAgents()
	if w.runtime == inPods {
		w.keepSlots()
	}
}

func (w *world) keepSlots() {
	eligible, free := 0, false
	for _, host := range w.Hosts {
		if w.hasHadMember[host] && host.Actual.Config == nil {
			host.Leaving, host.Former = true, true
		}
		if w.hasHadMember[host] = host.Actual.Config != nil; !host.Leaving {
			eligible, free = eligible+1, free || host.Actual.Config == nil
		}
	}
	if !free || eligible < 3 {
		w.AddHost()
	}
}

// addHost adds a host. On nodes it follows kubeadm, which cannot join a member while a voter is down or another
// member is joining.
func (w *world) addHost() {
	if w.runtime != onNodes {
		w.AddHost()
		return
	}
	serving, _ := w.Votes()
	config := w.Journal.Baseline
	switch {
	case config == nil || !w.apiServerUp():
	case w.plan.AllMembers:
		host := w.AddHost()
		w.JoinWithoutEtcd(host)
		w.AddMachine(host)
	case serving == len(w.Members) && w.couldJoin(config):
		host := w.AddHost()
		w.JoinWithEtcd(host)
		w.AddMachine(host)
	}
}

func (w *world) couldJoin(config *v1.MemberConfig) bool {
	ahead := minorOf(config) - w.ClusterVersion.Minor
	return 0 <= ahead && ahead <= 1 && !w.DowngradeTo.Known() && (w.Crashes == nil || !w.Crashes(w.nextHostName(), *config))
}

func (w *world) nextHostName() string { return "m" + strconv.Itoa(len(w.Hosts)+1) }

// apiServerUp reports whether the controller has a working API server. On nodes, the API servers run on the managed etcd.
func (w *world) apiServerUp() bool { return w.runtime != onNodes || w.anyHost(w.servesAPI) }

func (w *world) servesAPI(host *model.Host) bool {
	return host.Actual.APIServer != nil && host.Node.Ready && w.APIServerUp(host)
}

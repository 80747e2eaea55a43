package planner

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	certificateWarning  = 30 * 24 * time.Hour
	reappearanceWarning = 24 * time.Hour
)

// warner collects the things that close no gate yet, but will need a person soon.
type warner struct {
	*state.State
	warnings []cluster.Event
}

func warnings(s *state.State) []cluster.Event {
	w := &warner{State: s}
	w.aboutCrashes()
	w.aboutQuota()
	w.aboutOrder()
	w.aboutDefragmentation()
	w.aboutVoters()
	w.aboutHosts()
	w.aboutEndpoints()
	w.aboutCAs()
	w.aboutFencing()
	w.aboutKubeadm()
	w.aboutPods()
	w.aboutFiles()
	return w.warnings
}

func (w *warner) warn(reason, format string, args ...any) {
	w.warnings = append(w.warnings, cluster.Event{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// aboutCrashes warns of each etcd that keeps exiting, long before a timeout makes the planner act.
func (w *warner) aboutCrashes() {
	for host := range w.Hosts {
		m, report, claim := w.Members.On(host), &host.Status, w.Journal.Step
		var crashes bool
		if m != nil {
			// A member that serves for a moment after each start is healthy at times.
			crashes = m.Config != nil && ((report.CrashLooping && !m.Healthy()) || (report.Exits > 1 && w.IsFlapping(m)))
		} else {
			// A cluster's first member is in no member list yet. A removed member is meant to exit.
			crashes = report.CrashLooping && claim != nil && claim.Action == v1.ActionCreateCluster && claim.Host == host.Name
		}
		if crashes && host.Reporting && !w.Plan.Released {
			w.warn(v1.ReasonCrashLooping, "etcd keeps exiting on %s%s; read its log, and revert the plan if a change is the cause", host.Name, gate.Aside(report.LastExit))
		}
	}
}

func (w *warner) aboutQuota() {
	if w.RaisedQuota > 0 && !w.Plan.Released {
		w.warn(v1.ReasonQuotaRaised, "`etcdplan quota` has raised the quota to %s, which etcdplan keeps although the plan does not declare it; add `%s: %d` to spec.flags",
			gate.Size(w.RaisedQuota), etcdflags.Quota, w.RaisedQuota)
	}
	if warnsOfQuota(w.State) {
		w.warn(v1.ReasonQuotaNearlyFull, "the database has passed %d%% of its quota of %s; raise spec.flags.%s, or compact and defragment%s",
			state.NearlyFullPercent, gate.Size(w.SmallestQuota()), etcdflags.Quota, describeUsage(w.Observed.Usage))
	}
}

func (w *warner) aboutVoters() {
	if w.Plan.Released {
		return
	}
	for _, m := range w.Voters {
		switch machine := w.MachineOf(m.Host); {
		case w.Plan.External && w.Plan.Replaces(m.ID):
			w.warn(v1.ReasonNotReplaced, "%s is listed for replacement, but spec.staticPods.membership is External; replace it through the controller that manages the members", m)
		case w.Plan.External && machine.Deleting && machine.Hooks.PreTerminate && w.Observed.MembershipOwner == "":
			w.warn(v1.ReasonNotReplaced, "etcdplan's hooks block the deletion of the Machine of %s, but spec.staticPods.membership is External; "+
				"remove the member through the controller that manages the members", m)
		case !w.Plan.External && w.IsStaying(m) && m.HostLeaving():
			w.warn(v1.ReasonNotReplaced, "etcdplan does not replace %s by itself, although its %s; to replace the member, %s", m, w.Observed.LeavingPhrase, m.HowToReplace())
		}
		if m.Config != nil && m.Host.Status.Manifest != nil && !m.Config.Legacy && !canBeGuarded(m) && needsGuards(w.State) {
			w.warn(v1.ReasonUnguarded, "%s has no guard, so nothing blocks an unsafe drain of its node; add an http address to spec.flags.listen-metrics-urls", m)
		}
	}
}

func (w *warner) aboutHosts() {
	for host := range w.Hosts {
		if host.Removed() {
			continue
		}
		if notAfter := host.Status.CertificateNotAfter; w.expiresSoon(notAfter) && !w.CertificateExpired(host) {
			w.warn(v1.ReasonCertificateExpiring, "a certificate of etcd on %s expires at %s; renew it", host.Name, gate.Time(notAfter.Time))
		}
		managesEndpoints := host.Status.APIServer != nil && w.Plan.AllMembers && !w.Plan.Released && w.HasQuorum
		if managesEndpoints && w.KeepsItsEndpoints(host) && !slices.Equal(host.Status.APIServer.Endpoints, w.APIServerEndpoints()) {
			w.warn(v1.ReasonEndpointsInUse, "the API server on %s keeps its endpoints until another API server works, because its restart would take the Kubernetes API down", host.Name)
		}
		if legacy := host.LegacyManifest(); legacy != nil && legacy.ReappearedAt != nil && w.Now.Sub(legacy.ReappearedAt.Time) < reappearanceWarning {
			w.warn(v1.ReasonLegacyReappeared, "another tool's etcd manifest reappeared on %s at %s, and the agent moved it to %s; stop the tool that writes it",
				host.Name, gate.Time(legacy.ReappearedAt.Time), legacy.Path)
		}
	}
}

// aboutEndpoints warns of an API server that would go down with another node. A recovery leaves such a list in place
// of one that a person wrote, because the new cluster starts with one member.
func (w *warner) aboutEndpoints() {
	if w.Plan.AllMembers || w.Plan.Released || len(w.Voters) < 3 {
		return
	}
	for _, host := range w.APIServers() {
		if listed := w.Voters.Where(state.ListedBy(host)); host.Reporting && len(listed) == 1 && listed[0] != w.Members.On(host) {
			w.warn(v1.ReasonEndpointsInUse, "the API server on %s reaches etcd only through %s, which is on another node; "+
				"set spec.staticPods.apiServerEndpoints: AllMembers, or correct --etcd-servers in that API server's manifest", host.Name, listed[0])
		}
	}
}

func (w *warner) expiresSoon(notAfter *metav1.Time) bool {
	return notAfter != nil && notAfter.Sub(w.Now) < certificateWarning
}

func (w *warner) aboutKubeadm() {
	kubeadm, running := w.Observed.Kubeadm, w.Voters.LowestVersion()
	switch {
	case kubeadm == 0 || !running.Known():
	case !w.Plan.Released:
		if mismatch := kubeadm.Mismatch(running); mismatch != "" && running.Minor == w.Plan.Version.Minor {
			w.warn(v1.ReasonKubeadmMismatch, "%s", mismatch)
		}
	case !w.ExternalMembership():
		if !w.RunsKubeadmsMinor() {
			w.warn(v1.ReasonKubeadmMismatch, "etcd %s is not the 3.%d that kubeadm %s comes with, so etcd.local.imageTag in kubeadm-config is left as it is; keep it current",
				running.Series(), kubeadm.EtcdMinor(), kubeadm)
		}
		if hosts := w.APIServersWithoutMember(); len(hosts) > 0 {
			w.warn(v1.ReasonKubeadmMismatch, "no member runs on %s, so kubeadm-config keeps its etcd-servers; keep that list current", state.HostNames(hosts))
		}
	}
}

func (w *warner) aboutPods() {
	staying, onNode := w.Voters.Where(w.IsStaying), map[string]int{}
	// A shared node matters once the loss of that one node would cost the quorum.
	tooMany := max(2, state.SpareVotes(len(staying), len(staying))+1)
	for _, m := range staying {
		if m.Host == nil || w.Plan.Released {
			continue
		}
		pod := m.Host.Status.Pod
		if pod.NotExpanded != "" {
			w.warn(v1.ReasonVolumeNotExpanded, "the volume of %s stays at %s (%s); to get a new volume, replace the member: %s",
				m, pod.VolumeSize, pod.NotExpanded, m.HowToReplace())
		}
		if onNode[pod.Node]++; pod.Node != "" && len(staying) == w.Plan.Members && onNode[pod.Node] == tooMany {
			w.warn(v1.ReasonSharedNode, "the node %s has so many members that its loss would cost the quorum; add a node, and replace %s", pod.Node, m)
		}
	}
}

// aboutFiles warns of the files on a host that only a person may renew or delete.
func (w *warner) aboutFiles() {
	told := map[string]bool{}
	for host := range w.Hosts {
		if host.Removed() {
			continue
		}
		if server := host.Status.APIServer; server != nil && w.expiresSoon(server.CertificateNotAfter) {
			w.warn(v1.ReasonCertificateExpiring,
				"the certificates of the API server on %s, with which it serves and reaches etcd, expire at %s; run `kubeadm certs renew all` there, and restart its control plane",
				host.Name, gate.Time(server.CertificateNotAfter.Time))
		}

		kept := host.Status.KeptData
		if kept == nil {
			continue
		}
		// In pods, every member reports the same PVCs.
		where := kept.Where
		if host.Spec.Pod == nil {
			where += " on " + host.Name
		}
		if !told[where] {
			w.warn(v1.ReasonDataSetAside,
				"data that does not expire, such as that from before a restore, takes %s in %s, and holds every key and Secret; delete it once you no longer need it",
				gate.Size(kept.Bytes), where)
		}
		told[where] = true
	}
}

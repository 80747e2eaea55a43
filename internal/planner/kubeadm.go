package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// refuseForKubeadm keeps the cluster from a minor whose members kubeadm could not start. A
// cluster that is there already gets a warning instead.
func (s *pass) refuseForKubeadm() verdict {
	if floor := s.route.floor; floor == 0 || floor == s.plan.Version.Minor || s.seen.Kubeadm.Starts(s.plan.Version) {
		return open
	}
	return closed(v1.ReasonUnsupportedVersion, "spec.upgrade.version: %s", KubeadmMismatch(s.seen.Kubeadm, s.plan.Version))
}

// KubeadmMismatch says what is wrong with an etcd under a kubeadm, and what to do. It is empty if they fit.
func KubeadmMismatch(kubeadm version.Kubeadm, etcd version.Version) string {
	own := kubeadm.EtcdMinor()
	switch {
	case !kubeadm.Starts(etcd) && etcd.Minor > own:
		return fmt.Sprintf("kubeadm %s cannot start etcd %s, so no control-plane node can join it; upgrade Kubernetes to 1.34 first", kubeadm, etcd.Series())
	case !kubeadm.Starts(etcd):
		return fmt.Sprintf("kubeadm %s cannot start etcd %s; choose a version from 3.6", kubeadm, etcd.Series())
	case etcd.Minor < own && !kubeadm.Next().Starts(etcd):
		return fmt.Sprintf("kubeadm %s cannot start etcd %s; raise upgrade.version to 3.%d before you upgrade Kubernetes", kubeadm.Next(), etcd.Series(), own)
	case etcd.Minor < own:
		return fmt.Sprintf("etcd %s is older than the 3.%d that kubeadm %s comes with; raise upgrade.version", etcd.Series(), own, kubeadm)
	default:
		return ""
	}
}

func (s *pass) runsKubeadmsMinor() bool {
	return s.voters.all(func(m *member) bool { return m.version().Minor == s.seen.Kubeadm.EtcdMinor() })
}

// memberlessAPIServers could not do with kubeadm's default, which is the etcd on their own host.
// One that is down may return.
func (s *pass) memberlessAPIServers() (hosts []*Host) {
	for i := range s.seen.Hosts {
		if host := &s.seen.Hosts[i]; host.Status.APIServer != nil && !host.Leaving && s.voters.on(host) == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (s *pass) kubeadmWarnings() (warnings []Notice) {
	kubeadm, runs := s.seen.Kubeadm, lowestVersion(s.voters)
	warn := func(format string, args ...any) {
		warnings = append(warnings, Notice{v1.ReasonKubeadmMismatch, fmt.Sprintf(format, args...)})
	}
	switch mismatch := KubeadmMismatch(kubeadm, runs); {
	case kubeadm == 0 || !runs.Known():
	case !s.plan.Released:
		if mismatch != "" && runs.Minor == s.plan.Version.Minor {
			warn("%s", mismatch)
		}
	case !s.membershipIsTheirs():
		if !s.runsKubeadmsMinor() {
			warn("etcd %s is not the 3.%d that kubeadm %s comes with, so etcd.local.imageTag in kubeadm-config is left as it is; keep it current",
				runs.Series(), kubeadm.EtcdMinor(), kubeadm)
		}
		if spares := s.memberlessAPIServers(); len(spares) > 0 {
			warn("no member runs on %s, so kubeadm-config keeps its etcd-servers; keep that list current", hostNames(spares))
		}
	}
	return warnings
}

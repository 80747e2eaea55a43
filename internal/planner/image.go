package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// imageGate has each host try out what it will run, before anything stops. A planned step
// waits for the whole route, so that a plan that cannot end is not begun.
func (s *pass) imageGate(mv *move) verdict {
	if s.checks == nil {
		s.checks = map[string][]v1.MemberConfig{}
	}
	worst := open
	check := func(host *Host, config v1.MemberConfig) {
		if host == nil || !host.RunnerUp || isSetTo(host, config) || !canRun(host, config) {
			return
		}
		if !slices.ContainsFunc(s.checks[host.Name], func(c v1.MemberConfig) bool { return c.Revision == config.Revision }) {
			s.checks[host.Name] = append(s.checks[host.Name], config)
		}
		worst = gravest(worst, checkResult(host, config))
		if mv.kind == rollingForward {
			worst = gravest(worst, standbyRuns(host))
		}
	}

	if mv.config != nil {
		check(mv.host, *mv.config)
	}
	if mv.kind.planned() {
		for _, m := range s.voters.healthy() {
			for _, config := range s.route.configs {
				check(m.host, config)
			}
		}
	}
	return worst
}

// standbyRuns holds a restart that nothing could undo, should the node reboot in the middle of it.
func standbyRuns(host *Host) verdict {
	switch missing := host.Status.NoStandby; {
	case missing == nil:
		return open
	case missing.Error == "":
		return pending("waiting for the standby on %s to start", host.Name)
	default:
		return closed(v1.ReasonHostError, "%s: %s; mend the host", host.Name, missing.Error)
	}
}

// baselineToKeep has a node keep the image that a rollback needs. Its kubelet deletes unused
// images once the disk fills, and may have no registry to get them from again.
func (s *pass) baselineToKeep(host *Host) *v1.MemberConfig {
	if host.Status.Manifest == nil || s.voters.on(host) == nil || s.isReleased(host) || !s.baselineCanRun() || !s.rolloutUnderWay() {
		return nil
	}
	return s.journal.Baseline
}

func isSetTo(host *Host, config v1.MemberConfig) bool {
	return host.Status.Config != nil && host.Status.Config.Revision == config.Revision
}

func checkResult(host *Host, config v1.MemberConfig) verdict {
	i := slices.IndexFunc(host.Status.Checks, func(r v1.CheckResult) bool { return r.Revision == config.Revision })
	if i < 0 {
		return pending("checking etcd %s and its flags", config.Version)
	}
	switch result := host.Status.Checks[i]; result.Reason {
	case "":
		return open
	case v1.ReasonHostError:
		if host.Spec.Pod != nil {
			return closed(result.Reason, "%s cannot start: %s", host.Name, result.Message)
		}
		return closed(result.Reason, "%s: %s; mend the host", host.Name, result.Message)
	case v1.ReasonInvalidPlan:
		return closed(result.Reason, "spec.pods.template: Kubernetes refuses the pod (%s); correct it", result.Message)
	case v1.ReasonInvalidFlags:
		return closed(result.Reason, "spec.flags: etcd %s refuses them (%s); correct or remove the flag%s",
			config.Version, result.Message, orInManifest(host))
	default:
		return closed(v1.ReasonImageUnavailable, "etcd %s is not available on %s (%s); correct spec.upgrade, or provide it",
			config.Version, host.Name, result.Message)
	}
}

func orInManifest(host *Host) string {
	if host.Status.Manifest == nil {
		return ""
	}
	return ", in the plan or in " + host.Status.Manifest.File + " on " + host.Name
}

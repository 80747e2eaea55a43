package planner

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

const (
	quotaWarningPercent = 80
	certificateWarning  = 30 * 24 * time.Hour
	reappearanceWarning = 24 * time.Hour
)

// warnings close no gate yet, but need a person soon.
func (s *pass) warnings() []Notice {
	var warnings []Notice
	warn := func(reason, format string, args ...any) {
		warnings = append(warnings, Notice{reason, fmt.Sprintf(format, args...)})
	}

	if quota := s.smallestQuota(); s.largestDatabase() >= quota/100*quotaWarningPercent && len(s.alarms(AlarmNoSpace)) == 0 {
		warn(v1.ReasonQuotaNearlyFull, "the database has passed %d%% of its quota of %d bytes; raise flags.%s, or compact and defragment",
			quotaWarningPercent, quota, etcdflags.Quota)
	}
	for _, m := range s.voters.where(func(*member) bool { return !s.plan.Released }) {
		switch {
		case s.plan.External && s.isListed(m.ID):
			warn(v1.ReasonNotReplaced, "%s is listed for replacement, but membership is External; have its controller replace it", m.name())
		case s.plan.External && s.machineOf(m.host).Deleting && s.machineOf(m.host).Hold.PowerOff && s.seen.MembershipOwner == "":
			warn(v1.ReasonNotReplaced, "the Machine of %s is held, but membership is External; have its controller remove the member", m.name())
		case !s.plan.External && s.isStaying(m) && m.host != nil && m.host.Leaving:
			warn(v1.ReasonNotReplaced, "the host of %s is leaving, but its member stays; list %s in replacement.members", m.name(), m.ID)
		}
		if m.config != nil && m.host.Status.Manifest != nil && !m.config.Legacy && !canBeGuarded(m) && s.needsGuards() {
			warn(v1.ReasonUnguarded, "%s has no guard, so nothing holds its node's drain; give it an http address in flags.listen-metrics-urls", m.name())
		}
	}
	for _, host := range s.seen.Hosts {
		if host.Gone() {
			continue
		}
		if end := host.Status.CertificateNotAfter; end != nil && !s.certificateExpired(&host) && end.Sub(s.now) < certificateWarning {
			warn(v1.ReasonCertificateExpiring, "a certificate of etcd on %s expires at %s; renew it", host.Name, clock(end.Time))
		}
		if server := host.Status.APIServer; server != nil && s.plan.AllMembers && !s.plan.Released && s.quorate &&
			s.keepsItsEndpoints(&host) && !slices.Equal(server.Endpoints, s.apiServerEndpoints()) {
			warn(v1.ReasonEndpointsInUse, "the API server on %s keeps its endpoints until another one works, since its restart would take the Kubernetes API down", host.Name)
		}
		if legacy := host.setAside(); legacy != nil && legacy.ReappearedAt != nil && s.now.Sub(legacy.ReappearedAt.Time) < reappearanceWarning {
			warn(v1.ReasonLegacyReappeared, "the legacy manifest reappeared on %s at %s, and was set aside again as %s; stop the tool that writes it",
				host.Name, clock(legacy.ReappearedAt.Time), legacy.Path)
		}
	}
	return slices.Concat(warnings, s.kubeadmWarnings(), s.podWarnings(), s.hostWarnings())
}

package state

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// A CA rotation goes through these stages. The CAs that a member trusts are a part of its configuration, so the
// restarts are ordinary rollouts, with their gates and their rollback.
//
//	Prepare    one host creates the new CA, and the others receive it
//	(rollout)  the members, and then the API servers, restart to trust both CAs
//	Issue      the step RotateCA issues every certificate from the new CA; from here on there is no way back
//	Retire     on the second commit, the step RotateCA removes the previous CA's signature from the serving certificates
//	(rollout)  the members, and then the API servers, restart to trust only the new CA
//	Forget     the hosts delete the previous CA

// Rotation says how far a CA rotation has come. It is read from the hosts' reports, so a lost journal repeats nothing.
type Rotation struct {
	// Known is false if no voter has reported its CA.
	Known bool
	// From and To are the IDs of the previous CA and the new CA. Both are empty if no voter has two CAs.
	From, To string
	// InUse means that a member, the baseline or the step in progress trusts two CAs.
	InUse bool
	// Switched means that some host may already have certificates of the new CA.
	Switched bool
	// Over means that the plan has given the rotation up, or that the trust in the previous CA has ended for good.
	Over bool
}

// Both returns the two CAs as in a member's configuration.
func (r Rotation) Both() string { return v1.BothCAs(r.From, r.To) }

func casOf(m *Member) *v1.CertificatesStatus {
	if m.Config == nil {
		return nil
	}
	return m.Host.Status.Certificates
}

func hasCAs(m *Member) bool { return casOf(m) != nil }

func trusts(trustedCAs string) Filter {
	return func(m *Member) bool { return m.Config != nil && m.Config.TrustedCAs == trustedCAs }
}

// ReadRotation sets s.Rotation, and the CAs that the plan's configuration trusts.
func (s *State) ReadRotation() {
	voters, inUse := s.Voters.Where(hasCAs), s.bothCAsInUse()
	s.Rotation, s.Plan.TrustedCAs = Rotation{Known: len(voters) > 0, InUse: inUse != ""}, inUse
	r := &s.Rotation
	if !r.Known {
		return
	}

	holder := voters.First(func(m *Member) bool { return casOf(m).Previous != "" })
	switch {
	case holder != nil:
		r.From, r.To = casOf(holder).Previous, casOf(holder).CA.ID
	case r.InUse:
		holder = voters.First(func(m *Member) bool { return casOf(m).Holds(inUse) })
	default:
		holder = voters.First(func(m *Member) bool { return s.wantsNextCA(casOf(m)) && s.mayBeginRotation() })
	}
	if holder == nil {
		r.Over, s.Plan.TrustedCAs = true, ""
		return
	}
	if cas := casOf(holder); cas.Next != nil {
		r.From, r.To = cas.CA.ID, cas.Next.ID
	}

	r.Switched = s.Journal.Step != nil && s.Journal.Step.Action == v1.ActionRotateCA
	for host := range s.Hosts {
		cas := host.Status.Certificates
		r.Switched = r.Switched || (cas != nil && cas.CA.ID == r.To) || s.wasAskedFor(host, v1.CAIssue)
	}
	if r.Switched {
		// A node that joins with old files must not bring the previous CA back.
		dropped := voters.Where(trusts("")).Where(func(m *Member) bool { return casOf(m).CA.ID == r.To })
		r.Over = 2*len(dropped) > len(voters) && (!r.InUse || (s.Journal.Baseline != nil && s.Journal.Baseline.TrustedCAs == ""))
	} else {
		r.Over = !s.wantsNextCA(casOf(holder))
	}

	ready := r.InUse || r.Switched || s.Voters.All(func(m *Member) bool { return casOf(m).Holds(r.Both()) })
	cutsOff := r.Switched && s.Plan.CutsOffPreviousCA && s.Members.All(s.reached(v1.CARetire)) && s.OthersCanDoWithoutPreviousCA().IsOpen()
	if s.Plan.TrustedCAs = ""; ready && !r.Over && !cutsOff {
		s.Plan.TrustedCAs = r.Both()
	}
}

// bothCAsInUse returns the two CAs of any configuration that a member runs or may return to, or "".
func (s *State) bothCAsInUse() string {
	for _, config := range s.configsInUse() {
		if config.TrustedCAs != "" {
			return config.TrustedCAs
		}
	}
	return ""
}

func (s *State) configsInUse() []*v1.MemberConfig {
	var configs []*v1.MemberConfig
	for _, m := range s.Members {
		configs = append(configs, m.Config)
	}
	if configs = append(configs, s.Journal.Baseline); s.Journal.Step != nil {
		configs = append(configs, s.Journal.Step.Config)
	}
	return slices.DeleteFunc(configs, func(config *v1.MemberConfig) bool { return config == nil })
}

// AllTrustBothCAs reports whether no member runs, or could be rolled back to, a configuration with only one CA.
func (s *State) AllTrustBothCAs() bool {
	return s.Voters.All(IsConfigured) && !slices.ContainsFunc(s.configsInUse(), func(config *v1.MemberConfig) bool { return config.TrustedCAs != s.Rotation.Both() })
}

// IsOutdated reports whether the plan asks for another CA than this one.
func (s *State) IsOutdated(ca v1.CA) bool {
	named, after := s.Observed.NamedCA, s.Plan.CAIssuedAfter
	return (named != "" && named != ca.ID) || (ca.IssuedAt.Time.Before(after) && !after.After(s.Now))
}

// mayBeginRotation is false under a KubeadmControlPlane, which has its own copy of the CA for new nodes and for its own client.
func (s *State) mayBeginRotation() bool {
	return !s.Plan.CutsOffPreviousCA && s.Observed.MembershipOwner == ""
}

func (s *State) wantsNextCA(cas *v1.CertificatesStatus) bool {
	return cas.Next != nil && s.IsOutdated(cas.CA) && !s.IsOutdated(*cas.Next)
}

// hasOutdatedCA reports whether a rotation is due that has not begun. During a rotation, it judges the new CA.
func (s *State) hasOutdatedCA() bool {
	return s.Voters.Where(hasCAs).Any(func(m *Member) bool {
		return s.IsOutdated(casOf(m).CA) && (s.Rotation.Over || casOf(m).CA.ID == s.Rotation.To)
	})
}

// AwaitsNewCA reports whether a rotation is due, and some voter has yet to get the new CA.
func (s *State) AwaitsNewCA() bool {
	r := s.Rotation
	return r.Known && !r.InUse && s.mayBeginRotation() && s.Plan.TrustedCAs == "" && (!r.Over || s.hasOutdatedCA())
}

// RotationGoesOn reports whether the plan asks for more of a rotation than that the members trust both CAs.
func (s *State) RotationGoesOn() bool {
	return s.Plan.TrustedCAs != "" && (s.Plan.CutsOffPreviousCA || !s.Voters.All(s.reached(v1.CAIssue)))
}

// HasOtherCA reports whether a host with no member has neither the members' CA nor the CA that they are leaving.
func (s *State) HasOtherCA(host *cluster.Host) bool {
	cas, r := host.Status.Certificates, s.Rotation
	if cas == nil || !r.Known || s.Members.On(host) != nil || (!r.Over && (cas.CA.ID == r.From || cas.CA.ID == r.To)) {
		return false
	}
	return !s.Voters.Where(hasCAs).Any(func(m *Member) bool { return casOf(m).CA.ID == cas.CA.ID })
}

// RotatingHosts yields the hosts that a rotation must reach: those of the members, and every other host that stays.
func (s *State) RotatingHosts(yield func(*cluster.Host) bool) {
	for host := range s.Hosts {
		if s.rotates(host) && !yield(host) {
			return
		}
	}
}

func (s *State) rotates(host *cluster.Host) bool {
	return host.Status.Certificates != nil && (s.Members.On(host) != nil || (!host.Leaving && !s.HasOtherCA(host)))
}

// HasReached reports whether a host's files are at the stage Issue or Retire. A host that has only the new CA is past both.
func (s *State) HasReached(host *cluster.Host, stage v1.CAStage) bool {
	cas := host.Status.Certificates
	return cas != nil && cas.CA.ID == s.Rotation.To && (cas.Previous == "" || cluster.HasReached(cas.Stage, stage))
}

func (s *State) reached(stage v1.CAStage) Filter {
	return func(m *Member) bool { return hasCAs(m) && s.HasReached(m.Host, stage) }
}

// NextToReach returns the first voter that has not reached a stage, or has not proven it with a new connection.
func (s *State) NextToReach(stage v1.CAStage) *Member {
	return s.Voters.First(func(m *Member) bool { return !s.reached(stage)(m) || casOf(m).Unproven != "" })
}

func (s *State) wasAskedFor(host *cluster.Host, stage v1.CAStage) bool {
	asked := host.Spec.CARotation
	return asked != nil && asked.CA == s.Rotation.To && cluster.HasReached(asked.Stage, stage)
}

// mayBeAt reports whether a host is to reach a stage. The voters go one at a time, during the step RotateCA. Any other
// host follows them with no step, so a node that was off catches up by itself.
func (s *State) mayBeAt(host *cluster.Host, stage v1.CAStage) bool {
	switch m, claim := s.Voters.On(host), s.Journal.Step; {
	case s.HasReached(host, stage) || s.wasAskedFor(host, stage):
		return true
	case m != nil:
		return claim != nil && claim.Action == v1.ActionRotateCA && claim.CAStage == stage && s.NextToReach(stage) == m
	default:
		server := host.Status.APIServer
		return s.Voters.All(s.reached(stage)) && (server == nil || server.TrustedCAs == s.Rotation.Both() || s.HasReached(host, v1.CAIssue))
	}
}

// CARotationFor returns the stage that a host is to reach, or nil.
func (s *State) CARotationFor(host *cluster.Host) *v1.CARotation {
	cas, r := host.Status.Certificates, s.Rotation
	switch {
	case s.Plan.Released:
		return nil
	case s.Path.Unmanaged || !r.Known || cas == nil || (s.Plan.Suspend && s.Journal.Step == nil):
		return host.Spec.CARotation
	case !s.rotates(host):
		return nil
	}

	holds := cas.Holds(r.Both())
	switch {
	case r.Over && !r.InUse && cas.NewCA() != "", cas.Previous != "" && !holds:
		return &v1.CARotation{Stage: v1.CAForget, CA: cas.NewCA()}
	case r.Over && r.Switched && holds:
		return &v1.CARotation{Stage: v1.CARetire, CA: r.To}
	case r.Over && s.AwaitsNewCA() && r.To == "" && s.Path.Accepted.IsOpen() && s.createsCA() == s.Voters.On(host) && s.createsCA() != nil:
		return &v1.CARotation{Stage: v1.CAPrepare, IssuedAfter: s.issuedAfter()}
	case r.Over && (r.Switched || r.To == ""):
		return nil
	}

	request := &v1.CARotation{Stage: v1.CAPrepare, CA: r.To}
	if r.Switched && s.mayBeAt(host, v1.CAIssue) {
		request.Stage = v1.CAIssue
		// After a revert, the previous CA vouches again only once every member trusts it.
		if (s.Plan.CutsOffPreviousCA || !s.AllTrustBothCAs()) && s.mayBeAt(host, v1.CARetire) {
			request.Stage = v1.CARetire
		}
	}
	s.passNewCA(host, request)
	return request
}

func (s *State) createsCA() *Member {
	return s.Voters.Where(hasCAs).First(func(m *Member) bool { return m.Host.Reporting })
}

func (s *State) issuedAfter() *metav1.Time {
	if s.Plan.CAIssuedAfter.IsZero() {
		return nil
	}
	return new(metav1.NewTime(s.Plan.CAIssuedAfter))
}

// passNewCA has one host encrypt the new CA for each host that lacks it, and gives those hosts the result.
func (s *State) passNewCA(host *cluster.Host, request *v1.CARotation) {
	var sender *cluster.Host
	var recipients []string
	for other := range s.RotatingHosts {
		switch cas := other.Status.Certificates; {
		case !other.Reporting:
		case cas.Holds(s.Rotation.Both()):
			if sender == nil {
				sender = other
			}
		case cas.Recipient != "" && slices.Contains(strings.Split(s.Rotation.Both(), ","), cas.CA.ID):
			recipients = append(recipients, cas.Recipient)
		}
	}
	switch own := host.Status.Certificates.Recipient; {
	case sender == host:
		request.EncryptFor = recipients
	case sender != nil && slices.Contains(recipients, own):
		request.Encrypted = sender.Status.Certificates.Encrypted[own]
	}
}

// DueCAStage returns the stage to which the step RotateCA must bring the voters, or "".
func (s *State) DueCAStage() v1.CAStage {
	switch both := s.Rotation.Both(); {
	case s.Plan.TrustedCAs != both || !s.Voters.All(trusts(both)):
		return ""
	case !s.Voters.All(s.reached(v1.CAIssue)):
		return v1.CAIssue
	case s.Plan.CutsOffPreviousCA && !s.Voters.All(s.reached(v1.CARetire)):
		return v1.CARetire
	default:
		return ""
	}
}

// APIServerCAs returns the CAs with which a host's API server is to run.
func (s *State) APIServerCAs(host *cluster.Host) string {
	switch wanted, running := s.Plan.TrustedCAs, host.Status.APIServer.TrustedCAs; {
	case wanted == "" || running == wanted || host.Status.Certificates.Holds(wanted):
		return wanted
	default:
		// The host must first get the new CA, and for that it must be rid of any earlier rotation.
		return ""
	}
}

// NextAPIServerToTrust returns a host whose API server must restart to read other CAs, or nil. The members go first,
// because a member and its API server share one file. An API server that is down goes before the others, which wait for it.
func (s *State) NextAPIServerToTrust() (next *cluster.Host) {
	if !s.Rotation.Known || !s.Members.All(trusts(s.Plan.TrustedCAs)) {
		return nil
	}
	for host := range s.RotatingHosts {
		if server := host.Status.APIServer; server == nil || !host.Reporting || s.IsStranded(host) || server.TrustedCAs == s.APIServerCAs(host) {
			continue
		}
		if next == nil || (host.APIServerDown() && !next.APIServerDown()) {
			next = host
		}
	}
	return next
}

// CAStatus describes the members' CA for the plan's status, or returns nil.
func (s *State) CAStatus() *v1.CAStatus {
	m := s.Voters.Where(hasCAs).Best(func(m *Member) bool { return casOf(m).CA.ID == s.Rotation.To })
	if m == nil {
		return nil
	}
	status := &v1.CAStatus{CA: casOf(m).CA}
	if !s.Rotation.Over {
		status.Previous = casOf(m).Previous
	}
	return status
}

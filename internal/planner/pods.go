package planner

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// maxPodsName leaves room for what is appended in the names of StatefulSets and Jobs.
const maxPodsName = 40

// Budget is the disruption budget of members in pods.
type Budget struct {
	// MinAvailable is 0 for no budget, and -1 for the one that there is.
	MinAvailable int
	// Upkeep only corrects a budget that exists, since a person may be deleting the cluster after its plan.
	Upkeep bool
}

// NameProblem is why no object can be named after the plan, or empty.
func (p Plan) NameProblem() string {
	switch {
	case p.Runtime != RuntimePods || p.name == "":
		return ""
	case len(p.name) > maxPodsName:
		return fmt.Sprintf("metadata.name: pods, Services and Jobs are named after it; shorten it to %d characters", maxPodsName)
	case len(validation.IsDNS1035Label(p.name)) > 0:
		return "metadata.name: Services are named after it; begin it with a letter, and leave out dots"
	default:
		return ""
	}
}

func (s *pass) podSettings(host *Host) *v1.PodSettings {
	standing := host.Spec.Pod
	if s.plan.Runtime != RuntimePods || s.route.handsOff {
		return standing
	}
	// A host that has not reported may be stopped, and must not start for a moment.
	stopped := s.journal.Stopped || s.plan.Stopped && (!host.reported() || host.Status.Pod.Stopped) && (s.plan.Suspend || !s.stopIsHeld())
	settings := &v1.PodSettings{Storage: s.plan.Storage, Stopped: stopped}
	if larger := s.largerVolume(); larger != nil {
		settings.Storage.Size = larger.Status.Pod.VolumeSize
	}
	if standing != nil && s.plan.Suspend {
		settings.Storage = standing.Storage
	}
	switch m := s.voters.on(host); {
	case !s.seen.InPods:
	case m != nil:
		settings.Serving, settings.Leaving = s.shouldServe(m), !s.isStaying(m)
	case standing != nil && s.clusterID == "":
		settings.Serving, settings.Leaving = standing.Serving, standing.Leaving
	}
	return settings
}

// shouldServe keeps a voter that is about to be removed for as long as the Service has no other.
func (s *pass) shouldServe(m *member) bool {
	if m.foreign || s.isSuspect(m) && s.hasSoundPeer() || s.isCorrupt(m) {
		return false
	}
	return !s.inFlight(v1.ActionRemoveMember, m.ID) || m.healthy() && s.voters.except(m).first(inService) == nil
}

func (s *pass) hasSoundPeer() bool { return len(s.voters.without(s.isSuspect)) > 0 }

func (s *pass) losesVolume(m *member) bool { return s.seen.InPods && m.host != nil && m.host.Leaving }

// sitsOutRollouts members cannot be restarted, so a rollout that waited for them would keep
// them from being replaced.
func (s *pass) sitsOutRollouts(m *member) bool { return s.losesVolume(m) && !s.isStaying(m) }

// withPlannedTemplate is for a member that has yet to start. What placed the others may be
// just what keeps it from a node, and a rollout cannot come first while a member is missing.
func (s *pass) withPlannedTemplate(proven *v1.MemberConfig) *v1.MemberConfig {
	if !s.templateChanged(proven) {
		return proven
	}
	return new(withTemplate(NewConfig(proven.Version, proven.Image, proven.Flags), s.plan.template))
}

func (s *pass) templateChanged(config *v1.MemberConfig) bool {
	return config.Template != s.plan.template && s.route.target() != nil && s.journal.Failure == nil
}

// awaitsTemplate members cannot start, on a template that the plan has since changed.
func (s *pass) awaitsTemplate(m *member) bool {
	return m.config != nil && m.answer == nil && m.host.Status.Waiting != "" && s.templateChanged(m.config)
}

func inService(m *member) bool { return m.host != nil && m.host.Status.Pod.InService }

// takenFromService comes before a removal, which ends a member with no warning to its clients.
func (s *pass) takenFromService(m *member) verdict {
	if m.answer == nil || !inService(m) {
		return open
	}
	if s.shouldServe(m) {
		return pending("%s stays until another member's pod is ready, and in the client Service", m.name())
	}
	return pending("taking %s out of the client Service", m.name())
}

// allInService keeps a plan from being Ready before its clients can connect.
func (s *pass) allInService() verdict {
	if m := s.voters.healthy().where(s.shouldServe).first(func(m *member) bool { return m.config != nil && !inService(m) }); m != nil && s.seen.InPods {
		return pending("waiting for the pod of %s to be ready, and in the client Service", m.name())
	}
	return open
}

// budget protects the quorum of the larger of the live and the planned cluster, so that it is
// not refilled as members go.
func (s *pass) budget() *Budget {
	size := len(s.voters)
	if step := s.journal.Step; step != nil && step.Action == v1.ActionPromote {
		size = int(step.Voters)
	}
	switch size = max(size, s.plan.Members); {
	case !s.seen.InPods:
		return nil
	case s.plan.Released:
		return &Budget{}
	case s.journal.ClusterID == "" || s.route.handsOff:
		return &Budget{MinAvailable: -1}
	case size < guardedFrom:
		return &Budget{}
	default:
		return &Budget{MinAvailable: quorum(size)}
	}
}

// largerVolume is the host with the largest volume, if that is above the plan's size.
func (s *pass) largerVolume() *Host {
	var larger *Host
	size, _ := resource.ParseQuantity(s.plan.Storage.Size) // the schema has checked it
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		has, err := resource.ParseQuantity(host.Status.Pod.VolumeSize)
		if m := s.members.on(host); err == nil && has.Cmp(size) > 0 && m != nil {
			larger, size = host, has
		}
	}
	return larger
}

func (s *pass) podProblems() []error {
	if s.plan.Runtime != RuntimePods {
		return nil
	}
	problems := slices.Clone(s.plan.templateProblems)
	if host := s.largerVolume(); host != nil {
		problems = append(problems, fmt.Errorf("spec.pods.storage.size: %s is below the %s that %s has, and a volume cannot shrink; restore the size",
			s.plan.Storage.Size, host.Status.Pod.VolumeSize, host.Name))
	}
	return problems
}

func sharesNode(voters members) func(*member) bool {
	return func(m *member) bool {
		return m.host != nil && m.host.Status.Pod.Node != "" &&
			voters.except(m).first(func(other *member) bool {
				return other.host != nil && other.host.Status.Pod.Node == m.host.Status.Pod.Node
			}) != nil
	}
}

func (s *pass) podWarnings() []Notice {
	var warnings []Notice
	staying, onNode := s.voters.where(s.isStaying), map[string]int{}
	for _, m := range staying.where(func(m *member) bool { return m.host != nil && !s.plan.Released }) {
		pod := m.host.Status.Pod
		if pod.NotExpanded != "" {
			warnings = append(warnings, Notice{v1.ReasonVolumeNotExpanded, fmt.Sprintf(
				"the volume of %s stays at %s (%s); list %s in replacement.members to give it a new one", m.name(), pod.VolumeSize, pod.NotExpanded, m.ID)})
		}
		// Sharing matters once the loss of that one node would cost the quorum.
		if onNode[pod.Node]++; pod.Node != "" && len(staying) == s.plan.Members && onNode[pod.Node] == max(2, spare(len(staying), len(staying))+1) {
			warnings = append(warnings, Notice{v1.ReasonSharedNode, fmt.Sprintf(
				"the node %s has so many members that its loss would cost the quorum; add a node, and replace %s", pod.Node, m.name())})
		}
	}
	return warnings
}

package state

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// planFitsCluster is closed if acting on the plan could harm a cluster that runs in another way, or
// that another controller manages.
func (s *State) planFitsCluster() gate.Result {
	switch owner, joinErrors := s.Observed.MembershipOwner, s.Plan.JoinErrors(); {
	case s.Journal.Runtime != "" && s.Journal.Runtime != s.Plan.Runtime:
		return gate.Closed(v1.ReasonInvalidPlan, "spec.%s: this cluster runs as %s, and cannot switch; restore spec.%[2]s", s.Plan.Runtime, s.Journal.Runtime)
	case owner != "" && !s.Plan.External:
		return gate.Closed(v1.ReasonInvalidPlan, "spec.staticPods.membership: %s adds and removes these members, and would undo etcdplan's steps; set the field to External", owner)
	case len(s.JoinEndpoints()) > 0:
		return reject(v1.ReasonInvalidPlan, joinErrors)
	default:
		return gate.Open()
	}
}

// planIsValid is closed by the first group of errors that can be found without asking a host.
func (s *State) planIsValid() gate.Result {
	p, lowest := &s.Plan, s.Members.LowestVersion()
	bucketErrors := p.BackupErrors()
	if len(bucketErrors) == 0 && s.ClusterID == "" {
		bucketErrors = p.RestoreErrors()
	}
	for _, errs := range []field.ErrorList{p.WindowErrors(), slices.Concat(p.TemplateErrors(), s.storageErrors()), bucketErrors, p.CertificateErrors(s.Now)} {
		if len(errs) > 0 {
			return reject(v1.ReasonInvalidPlan, errs)
		}
	}

	isDowngrade := p.Version.Minor < s.Path.MinMinor || (s.Path.Downgrading() && p.Version.Minor == s.Path.MinMinor)
	switch errs := p.VersionErrors(); {
	case len(errs) > 0:
		return reject(v1.ReasonUnsupportedVersion, errs)
	case lowest.Known() && !lowest.Supported():
		return gate.Closed(v1.ReasonUnsupportedVersion, "a member runs %s; bring the cluster to a version from %s by hand first", lowest, version.Range)
	case isDowngrade && !p.AllowDowngrade:
		return gate.Closed(v1.ReasonDowngradeNotAllowed,
			"spec.upgrade.version: %s has a lower minor version than the cluster; set spec.upgrade.allowDowngrade, or go back to the version that runs", p.Version)
	}

	if errs := slices.Concat(p.FlagErrors(), s.quotaErrors()); len(errs) > 0 {
		return reject(v1.ReasonInvalidFlags, errs)
	}
	if errs := p.NameErrors(); len(errs) > 0 {
		return reject(v1.ReasonInvalidPlan, errs)
	}
	return s.kubeadmCanStartTarget()
}

// kubeadmCanStartTarget keeps the cluster from moving to a minor version that kubeadm could not
// start on a new node. A cluster that already runs that version gets a warning instead.
func (s *State) kubeadmCanStartTarget() gate.Result {
	kubeadm, target := s.Observed.Kubeadm, s.Plan.Version
	if s.Path.MinMinor == 0 || s.Path.MinMinor == target.Minor || kubeadm.Starts(target) {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonUnsupportedVersion, "spec.upgrade.version: %s", kubeadm.Mismatch(target))
}

// storageErrors rejects a storage size below that of an existing volume.
func (s *State) storageErrors() field.ErrorList {
	if s.Plan.Runtime != plan.RuntimePods {
		return nil
	}
	host := s.HostWithLargerVolume()
	if host == nil {
		return nil
	}
	return plan.Invalid("spec.pods.storage.size", "%s is below the %s that %s has, and a volume cannot shrink; restore the size",
		s.Plan.Storage.Size, host.Status.Pod.VolumeSize, host.Name)
}

func reject(reason string, errs field.ErrorList) gate.Result {
	if len(errs) == 0 {
		return gate.Open()
	}
	return gate.Closed(reason, "%s", plan.Describe(errs))
}

// Package plan parses an EtcdLifecyclePlan, fills in its defaults, validates it, and computes the
// configuration that it declares for a member. It has no I/O and no clock.
package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/plan/window"
)

// The runtimes, named after the fields that select them.
const (
	RuntimePods       = "pods"
	RuntimeStaticPods = "staticPods"
)

const (
	metricsFlag = "listen-metrics-urls"
	// MinBalancerPause is the least time that load balancers get to notice that an API server is back.
	MinBalancerPause = time.Minute
	// SteadyAfter is how long a voter must stay healthy after a failure, before a change counts on its vote.
	SteadyAfter = 30 * time.Second
	// SecuredFrom is the number of voters from which a restart causes no outage. From this size on,
	// members are restarted so that they cannot start from an empty data directory.
	SecuredFrom = 3
)

// Plan is an EtcdLifecyclePlan, parsed and with its defaults filled in.
type Plan struct {
	Name           string
	Runtime        string
	Members        int
	Strategy       v1.Strategy
	Version        version.Version
	AllowDowngrade bool
	OnFailure      v1.FailurePolicy
	Policy         v1.ReplacementPolicy
	KeepSnapshots  int32
	Suspend        bool
	Released       bool
	Stopped        bool
	Drain          v1.DrainPolicy
	// Defragments is true if etcdplan defragments the members, and cures NOSPACE.
	Defragments bool
	// Deleted marks the few fields that the journal keeps of a deleted plan. No step is planned from them.
	Deleted bool
	// Replace has the IDs of the members that a person has asked to replace.
	Replace []string
	// Flags are etcd's flags, by their names without dashes.
	Flags   map[string]string
	Windows window.Windows
	// Attempt identifies this version of the spec, and the latest request to reconcile.
	Attempt v1.Attempt

	// NodeSelector is empty for the control plane.
	NodeSelector map[string]string
	// AllMembers makes every API server list every voter.
	AllMembers bool
	// External leaves adding and removing members to another controller.
	External bool
	// Join lists client URLs of the cluster to migrate from, and JoinSecret names its credentials.
	Join       []string
	JoinSecret string
	// Bucket is where backups go, and Restore is the backup to bootstrap from. Either may be nil.
	Bucket, Restore *v1.Bucket
	// Backup has all of spec.snapshots, including Bucket and KeepSnapshots.
	Backup v1.BackupSettings
	// Order is spec.recovery, or nil.
	Order *Order
	// SnapshotRequest is the latest request for a snapshot now. It is no part of Attempt, so it retries nothing.
	SnapshotRequest string

	// CAIssuedAfter is zero if the plan accepts a CA of any age. CutsOffPreviousCA is the opposite of trustPreviousCA.
	CAIssuedAfter     time.Time
	CutsOffPreviousCA bool
	// TrustedCAs goes into each member's configuration. The planner sets it during a rotation.
	TrustedCAs string

	// Storage, CASecret, ExtraSANs and Template apply to pods only.
	Storage   v1.Storage
	CASecret  string
	ExtraSANs []string
	Template  string

	JoinTimeout, MemberTimeout, Soak, UnhealthyFor time.Duration

	image  string
	images map[version.Version]string
	// declaredRevision covers the plan's own fields, and no flag that the planner adds later.
	declaredRevision string

	templateErrors, flagErrors, windowErrors, backupErrors, restoreErrors, orderErrors, certificateErrors field.ErrorList
}

// Parse reads a plan that has passed the CRD's schema. Validate returns what the schema cannot check.
func Parse(object *v1.EtcdLifecyclePlan) Plan {
	spec := object.Spec
	p := Plan{
		Name:           object.Name,
		Runtime:        RuntimePods,
		Members:        int(spec.Scaling.Members),
		Strategy:       cmp.Or(spec.Scaling.Strategy, v1.StrategyHA),
		Version:        version.Of(spec.Upgrade.Version),
		AllowDowngrade: spec.Upgrade.AllowDowngrade,
		OnFailure:      cmp.Or(spec.Rollout.OnFailure, v1.FailureRollback),
		Policy:         cmp.Or(spec.Replacement.Policy, v1.ReplaceOnDelete),
		Suspend:        spec.Suspend,
		Released:       spec.ManagementState == v1.Released,
		Stopped:        spec.ManagementState == v1.Stopped && spec.StaticPods == nil,
		Drain:          cmp.Or(spec.Rollout.Drain, v1.DrainAuto),
		Defragments:    spec.Defragmentation.Policy != v1.DefragmentNever,
		JoinTimeout:    durationOr(spec.Scaling.JoinTimeout, 15*time.Minute),
		MemberTimeout:  durationOr(spec.Rollout.MemberTimeout, 5*time.Minute),
		Soak:           durationOr(spec.Rollout.Soak, 0),
		UnhealthyFor:   durationOr(spec.Replacement.UnhealthyFor, 10*time.Minute),
		image:          spec.Upgrade.Image,
		images:         map[version.Version]string{},
	}
	if spec.StaticPods != nil {
		p.Runtime, p.NodeSelector = RuntimeStaticPods, spec.StaticPods.NodeSelector
		p.AllMembers = spec.StaticPods.APIServerEndpoints == v1.EndpointsAllMembers
		p.External = spec.StaticPods.Membership == v1.MembershipExternal
	}
	if spec.Pods != nil {
		p.parsePods(spec.Pods)
	}
	p.parseBackup(spec.Snapshots)
	p.parseCertificates(spec.Certificates)
	if spec.Bootstrap.Snapshot != nil {
		p.parseRestore(*spec.Bootstrap.Snapshot, spec.Snapshots.Encryption)
	}
	if spec.Recovery != nil {
		p.parseOrder(*spec.Recovery, object.ManagedFields)
	}
	p.SnapshotRequest = object.Annotations[v1.SnapshotRequestAnnotation]
	if join := spec.Bootstrap.Join; join != nil {
		if p.Join = join.Endpoints; join.SecretRef != nil {
			p.JoinSecret = join.SecretRef.Name
		}
	}
	for text, image := range spec.Upgrade.Images {
		p.images[version.Of(text)] = string(image)
	}
	requested := strings.Fields(strings.ReplaceAll(object.Annotations[v1.ReplaceAnnotation], ",", " "))
	spec.Replacement.Members = slices.Concat(spec.Replacement.Members, requested)
	for _, id := range spec.Replacement.Members {
		p.Replace = append(p.Replace, strings.TrimLeft(strings.ToLower(id), "0"))
	}
	p.Flags, p.flagErrors = etcdflags.Parse(spec.Flags)
	if _, set := p.Flags[metricsFlag]; set && spec.Pods != nil {
		p.flagErrors = append(p.flagErrors,
			etcdflags.Invalid(metricsFlag, "cannot be set for pods, which serve metrics and health on port 2381; remove it"))
	}
	p.Windows, p.windowErrors = window.Parse(spec.Windows)

	// Changing suspend, windows, defragmentation or recovery does not retry a step that has failed. Neither does the
	// default that the API server gives a field of a stored plan.
	spec.Suspend, spec.Windows, spec.Defragmentation, spec.Recovery = false, nil, v1.Defragmentation{}, nil
	if !p.CutsOffPreviousCA {
		spec.Certificates.TrustPreviousCA = nil
	}
	requestedAt, _ := meta.ReconcileAnnotationValue(object.Annotations)
	p.Attempt = v1.Attempt{Spec: Digest(spec), RequestedAt: requestedAt}
	p.declaredRevision = p.Config(p.Version).Revision
	return p
}

func (p *Plan) parsePods(pods *v1.Pods) {
	p.Storage = v1.Storage{Size: cmp.Or(pods.Storage.Size, "8Gi"), ClassName: pods.Storage.ClassName}
	if p.ExtraSANs = pods.TLS.ExtraSANs; pods.TLS.SecretRef != nil {
		p.CASecret = pods.TLS.SecretRef.Name
	}
	if pods.Template != nil {
		p.Template = podtemplate.Canonical(pods.Template.Raw)
		_, p.templateErrors = podtemplate.Parse(p.Template)
	}
}

// Unsafe reports whether the plan accepts an outage during a restart.
func (p Plan) Unsafe() bool { return p.Strategy == v1.StrategyUnsafe }

// BalancerPause returns the time between one API server's return and the next API server's stop.
// A load balancer takes a server back only after several health checks.
func (p Plan) BalancerPause() time.Duration { return max(p.Soak, MinBalancerPause) }

// MinVoters returns the number of voters at which the strategy counts a cluster as bootstrapped.
func (p Plan) MinVoters() int {
	switch p.Strategy {
	case v1.StrategyUnsafe:
		return 1
	case v1.StrategyDelayedHA:
		return 2
	default:
		return 3
	}
}

// Replaces reports whether a person has asked to replace the member with this ID.
func (p Plan) Replaces(id string) bool { return slices.Contains(p.Replace, id) }

func durationOr(declared *metav1.Duration, fallback time.Duration) time.Duration {
	if declared == nil {
		return fallback
	}
	return declared.Duration
}

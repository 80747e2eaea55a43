package planner

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

const metricsFlag = "listen-metrics-urls"

// Plan is an EtcdLifecyclePlan, parsed and with its defaults filled in.
type Plan struct {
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
	// Deleted marks what is remembered of a plan that is gone. It is for Upkeep, never for Next.
	Deleted bool
	// NodeSelector is empty for the control plane.
	NodeSelector map[string]string
	// AllMembers has every API server list every voter.
	AllMembers bool
	// External leaves adding and removing members to another controller.
	External bool
	// Join lists client URLs of the cluster to take over from, and JoinSecret names its credentials.
	Join       []string
	JoinSecret string
	// Bucket is where snapshots go, and Restore the one to found the cluster from. Either may be nil.
	Bucket, Restore *v1.Bucket

	// Storage, CASecret and ExtraSANs are for pods.
	Storage   v1.Storage
	CASecret  string
	ExtraSANs []string

	JoinTimeout, MemberTimeout, Soak, UnhealthyFor time.Duration

	name             string
	template         string
	templateProblems []error
	image            string
	images           map[version.Version]string
	listed           []string
	flags            map[string]string
	flagProblems     []etcdflags.Problem
	windows          window.Windows
	windowProblems   []window.Problem
	attempt          v1.Attempt
	// declaredRevision is that of the plan's own fields, with no flag that the planner adds.
	declaredRevision string
}

// NewPlan reads a plan that has passed the CRD's schema.
func NewPlan(object *v1.EtcdLifecyclePlan) Plan {
	spec := object.Spec
	plan := Plan{
		Runtime:        RuntimePods,
		Members:        int(spec.Scaling.Members),
		Strategy:       cmp.Or(spec.Scaling.Strategy, v1.StrategyHA),
		Version:        version.Of(spec.Upgrade.Version),
		AllowDowngrade: spec.Upgrade.AllowDowngrade,
		OnFailure:      cmp.Or(spec.Rollout.OnFailure, v1.FailureRollback),
		Policy:         cmp.Or(spec.Replacement.Policy, v1.ReplaceOnDelete),
		KeepSnapshots:  cmp.Or(spec.Snapshots.Keep, 5),
		Suspend:        spec.Suspend,
		Released:       spec.ManagementState == v1.Released,
		Stopped:        spec.ManagementState == v1.Stopped && spec.StaticPods == nil,
		Restore:        spec.Bootstrap.Snapshot,
		name:           object.Name,
		Drain:          cmp.Or(spec.Rollout.Drain, v1.DrainAuto),
		JoinTimeout:    durationOr(spec.Scaling.JoinTimeout, 15*time.Minute),
		MemberTimeout:  durationOr(spec.Rollout.MemberTimeout, 5*time.Minute),
		Soak:           durationOr(spec.Rollout.Soak, 0),
		UnhealthyFor:   durationOr(spec.Replacement.UnhealthyFor, 10*time.Minute),
		image:          spec.Upgrade.Image,
		images:         map[version.Version]string{},
	}
	if spec.StaticPods != nil {
		plan.Runtime, plan.NodeSelector = RuntimeStaticPods, spec.StaticPods.NodeSelector
		plan.AllMembers = spec.StaticPods.APIServerEndpoints == v1.EndpointsAllMembers
		plan.External = spec.StaticPods.Membership == v1.MembershipExternal
	}
	if spec.Pods != nil {
		plan.readPods(spec.Pods)
	}
	if spec.Snapshots.SecretRef != nil {
		plan.Bucket = &v1.Bucket{URL: spec.Snapshots.URL, SecretRef: *spec.Snapshots.SecretRef}
	}
	if join := spec.Bootstrap.Join; join != nil {
		if plan.Join = join.Endpoints; join.SecretRef != nil {
			plan.JoinSecret = join.SecretRef.Name
		}
	}
	for text, image := range spec.Upgrade.Images {
		plan.images[version.Of(text)] = string(image)
	}
	requested := strings.Fields(strings.ReplaceAll(object.Annotations[v1.ReplaceAnnotation], ",", " "))
	spec.Replacement.Members = slices.Concat(spec.Replacement.Members, requested)
	for _, id := range spec.Replacement.Members {
		plan.listed = append(plan.listed, strings.TrimLeft(strings.ToLower(id), "0"))
	}
	plan.flags, plan.flagProblems = etcdflags.Parse(spec.Flags)
	if _, set := plan.flags[metricsFlag]; set && spec.Pods != nil {
		plan.flagProblems = append(plan.flagProblems, etcdflags.Problem{
			Key: metricsFlag, Message: "cannot be set for pods, which serve metrics and health on port 2381; remove it"})
	}
	plan.windows, plan.windowProblems = window.Parse(spec.Windows)

	// Changing suspend or windows does not retry a step that has failed.
	spec.Suspend, spec.Windows = false, nil
	requestedAt, _ := meta.ReconcileAnnotationValue(object.Annotations)
	plan.attempt = v1.Attempt{Spec: digest(spec), RequestedAt: requestedAt}
	plan.declaredRevision = plan.Config(plan.Version).Revision
	return plan
}

func (p *Plan) readPods(pods *v1.Pods) {
	p.Storage = v1.Storage{Size: cmp.Or(pods.Storage.Size, "8Gi"), ClassName: pods.Storage.ClassName}
	if p.ExtraSANs = pods.TLS.ExtraSANs; pods.TLS.SecretRef != nil {
		p.CASecret = pods.TLS.SecretRef.Name
	}
	if pods.Template != nil {
		p.template = podtemplate.Canonical(pods.Template.Raw)
		_, p.templateProblems = podtemplate.Parse(p.template)
	}
}

// Config is what the plan declares for a member that runs version v.
func (p Plan) Config(v version.Version) v1.MemberConfig {
	flags, _ := etcdflags.Translate(p.flags, v.Minor) // only the target must know every flag
	image := cmp.Or(p.images[v], strings.ReplaceAll(p.image, "{version}", v.String()))
	return withTemplate(NewConfig(v.String(), image, flags), p.template)
}

// Path lists the versions that lead from a running one to the plan's.
func (p Plan) Path(from version.Version) []version.Version {
	return version.Path(from, p.Version, slices.Collect(maps.Keys(p.images)))
}

// supersedes reports whether a person has asked for something since the earlier attempt.
// An annotation that merely vanished, as when the plan is applied anew, asks for nothing.
func (p Plan) supersedes(earlier v1.Attempt) bool {
	return p.attempt.Spec != earlier.Spec || p.requestedSince(earlier.RequestedAt)
}

// rolloutFrom identifies what members are to run on their way from a version, and how long each gets
// to return. Changing any other field does not retry a failed rollout.
func (p Plan) rolloutFrom(from string) string {
	parts := []any{p.declaredRevision, p.MemberTimeout, p.Released}
	if start := version.Of(from); start.Supported() && p.Version.Supported() {
		for _, hop := range p.Path(start) {
			parts = append(parts, hop.String(), p.Config(hop).Image)
		}
	}
	return digest(parts)
}

func (p Plan) requestedSince(requestedAt string) bool {
	return p.attempt.RequestedAt != "" && p.attempt.RequestedAt != requestedAt
}

// NewConfig computes the revision. Running members carry it, so changing the recipe would
// restart every etcd when the controller is upgraded.
func NewConfig(etcdVersion, image string, flags map[string]string) v1.MemberConfig {
	config := v1.MemberConfig{Version: etcdVersion, Image: image}
	if len(flags) > 0 {
		config.Flags = flags
	}
	config.Revision = digest(append([]string{etcdVersion, image}, etcdflags.Args(flags)...))
	return config
}

func withTemplate(config v1.MemberConfig, template string) v1.MemberConfig {
	if template != "" {
		config.Template, config.Revision = template, digest([]string{config.Revision, template})
	}
	return config
}

// LegacyConfig stands for another tool's manifest that runs this version.
func LegacyConfig(etcdVersion string) v1.MemberConfig {
	return v1.MemberConfig{Version: etcdVersion, Legacy: true, Revision: digest(map[string]string{"legacy": etcdVersion})}
}

func digest(value any) string {
	encoded, _ := json.Marshal(value) // API types and strings always encode
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:6])
}

func durationOr(declared *metav1.Duration, fallback time.Duration) time.Duration {
	if declared == nil {
		return fallback
	}
	return declared.Duration
}

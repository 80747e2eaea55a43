package step

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	// snapshotLeeway is how long before an order's time a snapshot may have been taken, and still stand for that time.
	snapshotLeeway = 5 * time.Minute
	// maxNamedSnapshots keeps a refusal short.
	maxNamedSnapshots = 4
)

// recoverySource is where a recovery's data comes from, and the host that starts the new cluster.
type recoverySource struct {
	// host is nil for a survivor, because the logs can be compared only once the members have stopped.
	host *cluster.Host
	// bucket is the point in the plan's bucket, and snapshot is the path of a file on the host. At most one is set.
	bucket   *v1.Bucket
	snapshot string
	// description completes "data from ...".
	description string
}

// findSource returns the source that the order asks for. The result is closed if there is none.
func findSource(s *state.State, order *plan.Order) (recoverySource, gate.Result) {
	switch {
	case order.From == v1.FromSurvivor:
		return recoverySource{description: "the most complete log among the members that remain"}, survivorRemains(s)
	case len(s.Plan.BackupErrors()) > 0:
		return recoverySource{}, gate.Closed(v1.ReasonInvalidPlan, "%s", plan.Describe(s.Plan.BackupErrors()))
	case order.Time.After(s.Now):
		return recoverySource{}, gate.Closed(v1.ReasonInvalidPlan, "its time, %s, is in the future; check the time zone", gate.Time(order.Time))
	case s.Plan.Bucket != nil:
		return sourceInBucket(s, order)
	default:
		return sourceOnDisks(s, order)
	}
}

func survivorRemains(s *state.State) gate.Result {
	if !s.Members.Any(state.HasLog) {
		return gate.Closed(v1.ReasonHostError, "no member is known to have its data; set from: Backup")
	}
	return gate.Open()
}

func sourceInBucket(s *state.State, order *plan.Order) (recoverySource, gate.Result) {
	if s.Journal.Backup == nil {
		return recoverySource{}, gate.Closed(v1.ReasonSnapshotFailed, "the cluster has no backups yet")
	}
	bucket, point := s.Plan.Bucket.DeepCopy(), "the newest point"
	bucket.URL, bucket.Revision = plan.BackupLocation(bucket.URL, s.Journal.Backup.ID), order.Revision
	switch {
	case order.Revision != 0:
		point = fmt.Sprintf("revision %d", order.Revision)
	case !order.Time.IsZero():
		bucket.Time = order.Time.Format(time.RFC3339Nano)
		point = bucket.Time
	}
	if bucket.Encryption != nil {
		// A restore needs no recipient.
		if bucket.Encryption.Recipients = nil; bucket.Encryption.SecretRef == nil {
			bucket.Encryption = nil
		}
	}
	source := recoverySource{host: hostForBackup(s), bucket: bucket, description: fmt.Sprintf("the backups in %s, at %s", bucket.URL, point)}
	if source.host == nil {
		return source, s.NeedHost(v1.ReasonWaitingForHosts, "no node or pod can start the new cluster; %s", s.Observed.AddHostHint)
	}
	return source, gate.Open()
}

// hostForBackup prefers a free host, whose disk and node have had no part in the failure. An agent recovers from its
// node's own manifests, so on a control plane the host must have a voter.
func hostForBackup(s *state.State) *cluster.Host {
	if free := s.FreeHost(); free != nil && !s.Observed.HasAgents && !s.HostVacant(free).IsClosed() {
		return free
	}
	canStart := func(m *state.Member) bool { return m.Config != nil && !m.Host.Leaving }
	isReady := func(m *state.Member) bool { return !s.HostReady(m.Host).IsClosed() }
	answers := func(m *state.Member) bool { return m.Status != nil }
	servesAPI := func(m *state.Member) bool { return m.Host.APIServerUp() }
	if m := s.Voters.Where(canStart).Best(isReady, answers, servesAPI); m != nil {
		return m.Host
	}
	return nil
}

// savedSnapshot is a snapshot on a member's disk.
type savedSnapshot struct {
	v1.SavedSnapshot
	member *state.Member
}

func (saved savedSnapshot) String() string {
	return fmt.Sprintf("revision %d of %s, on %s", saved.Revision, gate.Time(saved.Time.Time), saved.member.Host.Name)
}

// snapshotsOnDisks returns the snapshots that a recovery could use, newest first. The order goes by revision, because
// a node's clock may be wrong. Among equal revisions, a member that answers comes first.
func snapshotsOnDisks(s *state.State) (all []savedSnapshot) {
	usable := s.Members.Where(func(m *state.Member) bool {
		return m.Config != nil && m.Host.Reporting && !m.Host.Leaving && !s.HasBadData(m)
	})
	for _, m := range slices.Concat(usable.Answering(), usable.Where(func(m *state.Member) bool { return m.Status == nil })) {
		for _, snapshot := range slices.Backward(m.Host.Status.Snapshots) {
			if snapshot.ClusterID == s.ClusterID || s.IsReplaced(snapshot.ClusterID) {
				all = append(all, savedSnapshot{snapshot, m})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b savedSnapshot) int { return cmp.Compare(b.Revision, a.Revision) })
	return all
}

// sourceOnDisks chooses among the members' snapshots. Those are hours apart, so the nearest one may give up far more
// than the order asks for. Where that is so, a person must choose.
func sourceOnDisks(s *state.State, order *plan.Order) (recoverySource, gate.Result) {
	all := snapshotsOnDisks(s)
	if len(all) == 0 {
		return recoverySource{}, gate.Closed(v1.ReasonSnapshotFailed, "the plan names no bucket, and no member's disk has a snapshot of this cluster")
	}
	// nearest is the newest snapshot that has no write from after the order's point.
	nearest := slices.IndexFunc(all, func(saved savedSnapshot) bool {
		return (order.Revision == 0 || saved.Revision <= order.Revision) && (order.Time.IsZero() || !saved.Time.After(order.Time))
	})
	if nearest < 0 {
		return recoverySource{}, chooseSnapshot("every snapshot is from after that point", all[max(len(all)-maxNamedSnapshots, 0):])
	}
	chosen := all[nearest]
	reachable := slices.IndexFunc(all, func(saved savedSnapshot) bool { return saved.member.Status != nil })
	switch {
	case chosen.Revision < order.Revision || (!order.Time.IsZero() && order.Time.Sub(chosen.Time.Time) > snapshotLeeway):
		return recoverySource{}, chooseSnapshot("no snapshot was taken at that point", all[max(nearest-1, 0):])
	case !order.GoesBack() && reachable > nearest:
		return recoverySource{}, chooseSnapshot(fmt.Sprintf("the newest snapshot is on %s, which does not answer", chosen.member), []savedSnapshot{chosen, all[reachable]})
	}
	host := chosen.member.Host
	return recoverySource{
		host: host, snapshot: chosen.Location,
		description: fmt.Sprintf("the snapshot %s:%s, taken at %s", host.Name, chosen.Location, gate.Time(chosen.Time.Time)),
	}, gate.Open()
}

func chooseSnapshot(cause string, choices []savedSnapshot) gate.Result {
	var names []string
	for _, saved := range choices[:min(len(choices), maxNamedSnapshots)] {
		names = append(names, saved.String())
	}
	return gate.Closed(v1.ReasonSnapshotFailed, "the plan names no bucket, so only a snapshot can be restored, and %s. Set revision to that of a snapshot, such as %s",
		cause, strings.Join(names, "; or "))
}

// bestSurvivor returns the stopped member with the most complete log, or nil. Bad data is used only if there is no
// other. After the revision went back, the members that went back have the higher term, and yet lack writes.
func bestSurvivor(s *state.State) *state.Member {
	survivors := s.Members.Where(func(m *state.Member) bool {
		return state.HasLog(m) && state.IsFenced(m) && !m.Host.Leaving && m.Host.Status.Log != nil && m.Host.Status.Log.Error == ""
	})
	slices.SortStableFunc(survivors, func(a, b *state.Member) int {
		one, other := a.Host.Status.Log, b.Host.Status.Log
		return cmp.Or(cmp.Compare(other.Term, one.Term), cmp.Compare(other.Index, one.Index))
	})
	return survivors.Best(
		func(m *state.Member) bool { return !s.HasBadData(m) },
		func(m *state.Member) bool {
			return s.RevisionWentBack() && slices.Contains(s.Journal.Rewind.Ahead, m.ID)
		},
	)
}

// firstConfig returns what the new cluster's first member runs. That is the proven configuration if there is one,
// because the plan's may be what failed. An agent keeps its node's manifest.
func firstConfig(s *state.State, host *cluster.Host) *v1.MemberConfig {
	if s.Observed.HasAgents {
		return host.Status.Config
	}
	config := s.Journal.Baseline
	if minor := max(s.Path.MinMinor, version.Of(host.Status.DataVersion).Minor); config == nil || state.MinorOf(config) < minor {
		config = configOnMinor(s, cmp.Or(minor, s.Plan.Version.Minor))
	}
	if s.Path.Next() == nil || s.Journal.Failure != nil {
		return config
	}
	// A person may have raised the quota so that the data fits, or changed the template so that the pod finds a node.
	if etcdflags.QuotaBytes(s.Plan.Flags) > etcdflags.QuotaBytes(config.Flags) {
		config = s.WithPlannedQuota(config)
	}
	if host.Status.Config == nil && config.Template != s.Plan.Template {
		config = new(plan.WithTemplate(*config, s.Plan.Template))
	}
	return config
}

// configOnMinor returns a configuration of one minor version, and prefers one that the cluster has run.
func configOnMinor(s *state.State, minor int) *v1.MemberConfig {
	if baseline := s.Journal.Baseline; baseline != nil && state.MinorOf(baseline) == minor {
		return baseline
	}
	onMinor := s.Members.Where(func(m *state.Member) bool { return m.Config != nil && state.MinorOf(m.Config) == minor })
	if m := onMinor.Best(func(m *state.Member) bool { return m.Status != nil }, func(m *state.Member) bool { return !m.CrashLooping() }); m != nil {
		return m.Config
	}
	return new(s.Plan.Config(s.Plan.ReleaseOf(minor)))
}

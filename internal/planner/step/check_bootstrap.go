package step

import (
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The checks in this file belong to the Hosts gate. They guard the creation and the adoption of a cluster.

// everyHostReports waits for every host that may hold data, because that data may be the cluster's.
func everyHostReports(s *state.State, _ Step) gate.Result {
	return hostsReport(s, func(host *cluster.Host) bool { return host.Reporting || !host.Former || !host.IsEmpty() })
}

// relevantHostsReport skips a host whose runner is down, once a recovery, or a quorum on the other hosts, shows
// which cluster this is. Until then, that host may hold the real cluster, while bootstrap.join names another.
func relevantHostsReport(s *state.State, st Step) gate.Result {
	if s.IsRecovered() || (s.HasQuorum && len(s.Voters) > 1 && s.Voters.Any(state.IsConfigured)) {
		return hostsReport(s, func(host *cluster.Host) bool { return host.Reporting })
	}
	return everyHostReports(s, st)
}

func hostsReport(s *state.State, matters func(*cluster.Host) bool) gate.Result {
	worst := gate.Open()
	for host := range s.Hosts {
		if matters(host) {
			worst = gate.MostSevere(worst, s.HostReports(host))
		}
	}
	return worst
}

// noDataToLose allows a new cluster only if no host has data. The one exception is the data of an
// initial member that never served.
func noDataToLose(s *state.State, st Step) gate.Result {
	if !s.Observed.CanCreate {
		return gate.Closed(v1.ReasonWaitingForHosts, "no selected node runs an etcd to adopt, and etcdplan does not bootstrap a cluster in static pods; check spec.staticPods.nodeSelector")
	}
	if s.Journal.Bootstrapped {
		return gate.Closed(v1.ReasonHostError, "there was a cluster, but no node or volume holds its data; bring the data back, or delete the EtcdJournal to start an empty cluster")
	}
	for host := range s.Hosts {
		isInitialMember := host == st.Host && host.Status.Config != nil
		if host.HasReported() && !host.IsEmpty() && !isInitialMember {
			return gate.Closed(v1.ReasonHostError, "%s holds etcd data, so etcdplan bootstraps no new cluster; start that etcd, or move its data away", host.Name)
		}
	}
	return gate.Open()
}

func firstHostReady(s *state.State, st Step) gate.Result {
	if st.Host == nil {
		return noFreeHost(s)
	}
	return s.HostReady(st.Host)
}

// snapshotIsCurrent keeps a bootstrap.snapshot that was left in git from bringing old data back,
// after a cluster has been lost by accident.
func snapshotIsCurrent(s *state.State, _ Step) gate.Result {
	source, use := s.RestoreSource(), s.Observed.SnapshotUse
	if source == nil || use == nil || use.Source != plan.RestoreDigest(source) || use.Retired || s.Plan.RequestedSince(use.RequestedAt) {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonSnapshotOutdated,
		"spec.bootstrap.snapshot: the cluster %s has run since this snapshot was named, so restoring it would bring old data back. "+
			"Bring that cluster's volumes back, or name a newer snapshot. To restore this snapshot anyway, %s", use.ClusterID, gate.RequestReconcile)
}

// joinEndpointsAnswer requires bootstrap.join to lead to one working cluster.
func joinEndpointsAnswer(s *state.State, _ Step) gate.Result {
	if s.ClusterID != "" {
		return gate.Open()
	}
	if s.Observed.JoinSecretError != "" {
		return gate.Closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join.secretRef: %s", s.Observed.JoinSecretError)
	}
	var findings []string
	for _, clientURL := range s.JoinEndpoints() {
		switch status := s.Observed.Statuses[clientURL]; {
		case status.HasQuorum:
			findings = append(findings, clientURL+" belongs to the cluster "+status.ClusterID)
		case status.Error == "":
			findings = append(findings, clientURL+" cannot confirm a quorum")
		default:
			findings = append(findings, clientURL+" "+status.Error)
		}
	}
	return gate.Closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join.endpoints: %s; the endpoints must lead to one working cluster that accepts etcdplan's client certificate",
		strings.Join(findings, ", "))
}

// peersTrusted requires the old and the new members of a migration to trust each other's
// certificates. A learner could otherwise only fail to join.
func peersTrusted(s *state.State, _ Step) gate.Result {
	if s.Observed.JoinPeerError == "" || (len(s.JoinEndpoints()) == 0 && !s.Migrating()) {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonBootstrapUnavailable, "spec.bootstrap.join: %s", s.Observed.JoinPeerError)
}

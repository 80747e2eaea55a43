package step_test

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// recoveryOrdered takes a healthy cluster back to a revision in its bucket. The free host m4 starts the new cluster.
func recoveryOrdered(w *world) {
	w.spec.Snapshots.URL, w.spec.Snapshots.SecretRef = "s3://backups/etcd", &v1.SecretReference{Name: "keys"}
	w.pass()
	w.spec.Recovery = &v1.RecoveryOrder{ClusterID: w.ID, From: v1.FromBackup, Revision: w.Revision}
}

// clusterRecovered leaves the new cluster with two of its three voters, on m4 and m1.
func clusterRecovered(w *world) {
	recoveryOrdered(w)
	w.passUntil("replace the cluster", func(d cluster.Decision) bool { return d.Journal.Recovered != nil })
	w.runThrough(v1.ActionPromote)
}

var (
	noPointInTime = obstacle{v1.GateQuorum, v1.ReasonQuorumHeld, func(w *world) { w.spec.Recovery.Revision = 0 }}
	newVoterLags  = obstacle{v1.GateSync, v1.ReasonMemberLagging, func(w *world) { w.m(1).Lagging = true }}
)

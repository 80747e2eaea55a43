package cli

import (
	"slices"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// The orders name a real cluster, and a time that the rehearsal has not seen.
func TestAnOrderIsRehearsedOnTheRehearsalsOwnCluster(t *testing.T) {
	u := newUser(t)
	const two, back = "scaling: {members: 2, strategy: Unsafe}", `recovery: {clusterID: "def", from: Backup, time: "2026-01-09T02:04:00Z"}`
	bucket := "snapshots: {url: 's3://backups/etcd', secretRef: {name: bucket}, testSchedule: Never, encryption: {recipients: [" + u.identity("key.txt") + "]}}"
	r := u.run(0, "rehearse", "-o", "json", patiently, "--identity=key.txt",
		u.plan("today.yaml", two, on36, bucket),
		u.plan("survivor.yaml", two, on36, bucket, `recovery: {clusterID: "abc", from: Survivor, stopped: [n2]}`),
		u.plan("back.yaml", two, on36, bucket, back),
		u.plan("later.yaml", lone, on36, bucket, back))
	u.expectText(r.stderr, "has destroyed the data of main-", "goes back to revision")

	var recoveries, gaveUp []bool
	for _, stage := range u.stages(r) {
		recoveries = append(recoveries, slices.ContainsFunc(stage.Steps, func(s v1.Step) bool { return s.Action == v1.ActionRecover }))
		gaveUp = append(gaveUp, stage.Writes.GivenUp > 0)
	}
	u.expect("the stages with a recovery", recoveries, "[false true true false]")
	u.expect("the stages that gave up writes", gaveUp, "[false false true false]")
}

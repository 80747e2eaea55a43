package agent

import (
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

func TestAClusterOutlivesARestore(t *testing.T) {
	restoredAt := time.Date(2027, time.January, 9, 2, 0, 0, 0, time.UTC)
	// Each pair is the first and the last minute with a quorum, counted from the restore.
	for name, tc := range map[string]struct {
		minutes [][2]int
		want    bool
	}{
		"it was lost":                     {[][2]int{{-600, -20}}, false},
		"it has just booted":              {[][2]int{{-600, -20}, {60, 61}}, false},
		"it was working":                  {[][2]int{{-600, 2}}, true},
		"it was working, and reboots now": {[][2]int{{-600, 2}, {60, 60}}, true},
		"it has worked since":             {[][2]int{{10, 13}, {20, 23}}, true},
	} {
		var record served
		for _, span := range tc.minutes {
			for second := span[0] * 60; second <= span[1]*60; second += 2 {
				record.extendTo(restoredAt.Add(time.Duration(second) * time.Second))
			}
		}
		expect(t, name, []any{record.outlives(restoredAt), len(record.Periods)}, []any{tc.want, len(tc.minutes)})
	}
}

func TestAPracticeLeavesAWorkingClusterAlone(t *testing.T) {
	w := newNetwork(t)
	practice, working := w.addNode(), w.addNode()
	restored := practice.hasRecovered(1, working.clusterID, working)
	restored.presumeLost(survey.Survey{Nodes: []survey.Node{{Report: &survey.Report{}}}})
	// A later recovery of the practice's cluster knows no more of the working cluster.
	later := practice.newEpoch(v1.RecoveryReport{ClusterID: "c3", Replaced: []string{practice.clusterID, working.clusterID}}, nil, nil, restored)
	later.presumeLost(survey.Survey{Nodes: []survey.Node{{Report: &survey.Report{ClusterID: practice.clusterID}}}}, restored)
	// A recovery that has found the cluster on one of its nodes is no practice.
	ordered := working.newEpoch(v1.RecoveryReport{ClusterID: "c4", Replaced: []string{working.clusterID}}, nil, nil)
	ordered.presumeLost(survey.Survey{Nodes: []survey.Node{{Report: &survey.Report{ClusterID: working.clusterID}}}})

	fences := func(e *epoch) bool { return working.epochAfter(greeting{Epoch: e}).replaces(working.clusterID) }
	working.report(v1.EtcdMemberSpec{})
	record := working.loadServed(working.clusterID)
	expect(t, "periods that the agent has recorded", len(record.Periods), 1)

	record.Periods = []period{{restored.At.Add(-time.Hour), restored.At.Add(time.Minute)}}
	working.must(writeJSON(working.servedPath(), record))
	expect(t, "the epochs that fence a cluster that went on working", []bool{fences(restored), fences(later), fences(ordered)}, []bool{false, false, true})

	record.Periods[0].To = restored.At.Add(-time.Minute)
	working.must(writeJSON(working.servedPath(), record))
	expect(t, "the epochs that fence a cluster that was lost", []bool{fences(restored), fences(later), fences(ordered)}, []bool{true, true, true})
}

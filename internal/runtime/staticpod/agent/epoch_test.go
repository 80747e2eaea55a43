package agent

import (
	"slices"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func epochOf(number int64, clusterID string, replaced ...string) *epoch {
	return &epoch{RecoveryReport: v1.RecoveryReport{Epoch: number, ClusterID: clusterID, Replaced: replaced}}
}

func TestEveryNodeComesToFollowTheSameEpoch(t *testing.T) {
	for name, test := range map[string]struct{ one, other, want *epoch }{
		"a later recovery":                    {epochOf(1, "b", "a"), epochOf(2, "c", "a", "b"), epochOf(2, "c", "a", "b")},
		"two sides of a partition":            {epochOf(1, "b", "a"), epochOf(2, "c", "a"), epochOf(2, "c", "a", "b")},
		"two sides in the same second":        {epochOf(1, "b", "a"), epochOf(1, "c", "a"), epochOf(1, "c", "a", "b")},
		"a lost epoch and a clock set back":   {epochOf(9, "b", "a"), epochOf(2, "c", "b"), epochOf(9, "c", "a", "b")},
		"a restore that gives an ID again":    {epochOf(1, "c", "a", "b"), epochOf(2, "b", "a", "c"), epochOf(2, "b", "a", "c")},
		"one restore that two nodes have run": {epochOf(1, "b", "a"), epochOf(2, "b", "z"), epochOf(2, "b", "a", "z")},
	} {
		for _, merged := range []*epoch{merge(test.one, test.other), merge(test.other, test.one), merge(merge(test.one, test.other), test.one)} {
			slices.Sort(merged.Replaced)
			expect(t, name, merged.RecoveryReport, test.want.RecoveryReport)
		}
	}
}

func TestANewEpochPassesEveryEpochThatIsKnown(t *testing.T) {
	h := newHost(t)
	report := v1.RecoveryReport{ClusterID: "d", Replaced: []string{"c"}}
	expect(t, "the first epoch is the time", time.Since(time.Unix(h.newEpoch(report, nil, nil).Epoch, 0)) < time.Minute, true)

	ahead := time.Now().Add(time.Hour).Unix()
	h.must(h.saveEpoch(epochOf(ahead, "b", "a")))
	next := h.newEpoch(report, nil, nil, nil, epochOf(ahead+5, "c", "a", "b"))
	expect(t, "the number", next.Epoch, ahead+6)
	expect(t, "the replaced clusters", next.Replaced, []string{"a", "b", "c"})
}

package survey

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

type change func(*Node)

func voter(name string, changes ...change) Node {
	n := Node{Name: name, Address: name, Local: name == "a", Member: v1.Peer{ID: name, Name: name}, Report: &Report{ClusterID: "c1", NoLog: "it has no data"}}
	for _, change := range changes {
		change(&n)
	}
	return n
}

// logAt gives a node a log whose last two entries are not in its database.
func logAt(term, index uint64) change {
	return func(n *Node) {
		n.Report.Log, n.Report.NoLog = &Log{Term: term, Index: index, Committed: index - 2, Revision: int64(index) - 2, Reach: int64(index)}, ""
	}
}

func snapshotOf(clusterID string, revision int64) change {
	return func(n *Node) {
		n.Report.Snapshots = append(n.Report.Snapshots, v1.SavedSnapshot{Location: fmt.Sprint(clusterID, "-", revision), ClusterID: clusterID, Revision: revision})
	}
}

func recovered(clusterID, replaced string) change {
	return func(n *Node) {
		n.Report.Recovered = &v1.RecoveryReport{Epoch: 1, ClusterID: clusterID, Replaced: []string{replaced}}
	}
}

func silent(n *Node)  { n.Report = nil }
func running(n *Node) { n.Report, n.EtcdAnswers = nil, true }
func learner(n *Node) { n.Member.Learner = true }

func bucket(clusterID string, revision int64) *Backup {
	return &Backup{Source: "bucket", ClusterID: clusterID, Revision: revision}
}

func TestChoose(t *testing.T) {
	a, b, c := voter("a", logAt(2, 100)), voter("b", silent), voter("c", silent)
	emptied := []Node{voter("a"), voter("b"), voter("c")}
	for name, tc := range map[string]struct {
		nodes   []Node
		backup  *Backup
		stopped string
		want    string
	}{
		"one of three, and the others may be a quorum": {nodes: []Node{a, b, c}, want: "add --stopped=b,c"},
		"one of three, and both others are off":        {nodes: []Node{a, b, c}, stopped: "b c", want: "the log of a."},
		"one of three, and one other is off":           {nodes: []Node{a, b, c}, stopped: "c", want: "the log of a."},
		"one of three, and another has lost its data":  {nodes: []Node{a, voter("b"), c}, want: "the log of a."},
		"one of two":                            {nodes: []Node{a, b}, want: "the log of a, complete."},
		"two of four":                           {nodes: []Node{a, b, c, voter("d", logAt(2, 90))}, want: "the log of a, complete."},
		"two of five":                           {nodes: []Node{a, b, c, voter("d", logAt(2, 90)), voter("e", silent)}, stopped: "b", want: "the log of a."},
		"two of three":                          {nodes: []Node{a, voter("b", logAt(2, 100)), c}, want: "the log of a, complete, may return."},
		"a silent learner is no part of quorum": {nodes: []Node{a, b, voter("c", silent, learner)}, want: "the log of a, complete."},
		"a damaged log proves nothing":          {nodes: []Node{voter("a", logAt(2, 100), func(n *Node) { n.Report.Log.Damage = "crc" }), b}, want: "the log of a."},

		"a member whose agent is down":          {nodes: []Node{a, voter("b", running), c}, stopped: "c", want: "the log of a, may return."},
		"a name that is no member's":            {nodes: []Node{a, b, c}, stopped: "b x", want: `names "x"`},
		"a running member is never stopped":     {nodes: []Node{a, voter("b", running), c}, stopped: "b", want: "add --stopped=c"},
		"running members that are a quorum":     {nodes: []Node{a, voter("b", running), voter("c", running)}, stopped: "b c", want: "etcd runs on b, c"},
		"a member that its agent cannot stop":   {nodes: []Node{a, voter("b", func(n *Node) { n.StopFault = "no kubelet" }), c}, want: "add --stopped=c"},
		"a node in another cluster has no vote": {nodes: []Node{a, voter("b", running, func(n *Node) { n.Foreign = true }), c}, want: "the log of a."},
		"a quorum, by a node's report":          {nodes: []Node{a, voter("b", func(n *Node) { n.Report.HasQuorum = true }), c}, want: "etcd on b has a quorum"},
		"a quorum, by etcd's own answer":        {nodes: []Node{a, voter("b", running, func(n *Node) { n.EtcdHasQuorum = true }), c}, stopped: "b c", want: "etcd on b has a quorum"},
		"another node is recovering":            {nodes: []Node{a, voter("b", func(n *Node) { n.Report.Recovering = true }), c}, want: "has begun on b"},
		"this node was recovering":              {nodes: []Node{voter("a", logAt(2, 100), func(n *Node) { n.Report.Recovering = true }), b}, want: "the log of a, complete."},
		"the cluster has been replaced":         {nodes: []Node{a, voter("b", recovered("c2", "c1")), c}, want: "replaced by the cluster c2"},
		"no member list":                        {nodes: []Node{voter("a", func(n *Node) { n.Member = v1.Peer{} })}, backup: bucket("c1", 5), want: "knows the cluster's members"},

		"a longer log":                  {nodes: []Node{a, voter("b", logAt(2, 101)), c}, want: "the log of b,"},
		"a shorter log of a later term": {nodes: []Node{a, voter("b", logAt(3, 99)), c}, want: "the log of b,"},
		"a learner's log":               {nodes: []Node{a, b, c, voter("d", logAt(2, 120), learner)}, stopped: "b", want: "the log of d."},
		"another cluster's log":         {nodes: []Node{a, voter("b", logAt(9, 900), func(n *Node) { n.Report.ClusterID = "c9" }), c}, want: "the log of a."},
		"a database beyond its own damaged log": {
			nodes: []Node{a, voter("b", func(n *Node) { n.Report.Log = &Log{Revision: 300, Reach: 300, Damage: "crc"} }), c}, want: "the log of b.",
		},

		"an older backup":                  {nodes: []Node{a, b}, backup: bucket("c1", 90), want: "the log of a,"},
		"a backup that the log may reach":  {nodes: []Node{a, b}, backup: bucket("c1", 100), want: "the log of a,"},
		"a newer backup":                   {nodes: []Node{a, b}, backup: bucket("c1", 101), want: "the backups in bucket."},
		"a newer file that names no one":   {nodes: []Node{a, b}, backup: bucket("", 101), want: "the backups in bucket."},
		"a newer backup that is unusable":  {nodes: []Node{a, b}, backup: &Backup{ClusterID: "c1", Revision: 101, Fault: "no key"}, want: "the log of a,"},
		"a newer snapshot":                 {nodes: []Node{a, voter("b", snapshotOf("c1", 150), snapshotOf("c1", 170)), c}, backup: bucket("c1", 160), want: "the snapshot c1-170 on b."},
		"a backup from a missed recovery":  {nodes: []Node{a, b}, backup: bucket("c2", 1_000_000_000), want: "may have missed a recovery"},
		"a backup from a replaced cluster": {nodes: []Node{voter("a", logAt(2, 100), recovered("c1", "c0")), b}, backup: bucket("c0", 500), want: "the log of a,"},

		"no log":                               {nodes: emptied, backup: bucket("c1", 5), want: "the backups in bucket."},
		"no log, and no backup":                {nodes: emptied, want: "no usable log or backup (a: it has no data;"},
		"no log, and no bucket":                {nodes: emptied, backup: &Backup{Fault: "no key"}, want: "the backups: no key"},
		"no bucket, but a snapshot of any age": {nodes: []Node{voter("a", snapshotOf("c1", 7))}, backup: &Backup{Fault: "no key"}, want: "the backups: no key"},
		"only a foreign snapshot":              {nodes: []Node{voter("a", snapshotOf("c9", 7))}, want: "no usable log"},
		"only an earlier cluster":              {nodes: []Node{voter("a", snapshotOf("c0", 7), recovered("c1", "c0"))}, want: "the snapshot c0-7 on a."},
		"this cluster goes first":              {nodes: []Node{voter("a", snapshotOf("c0", 7), snapshotOf("c1", 6), recovered("c1", "c0"))}, want: "the snapshot c1-6 on a."},
	} {
		choice, err := Choose(Survey{ClusterID: "c1", Nodes: tc.nodes, Backup: tc.backup}, strings.Fields(tc.stopped))
		got := choice.Source.String()
		if choice.Complete {
			got += ", complete"
		}
		if choice.MayReturn {
			got += ", may return"
		}
		if got += "."; err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestMovedSince(t *testing.T) {
	earlier := Survey{ClusterID: "c1", Nodes: []Node{voter("a", logAt(2, 100)), voter("b", logAt(2, 80)), voter("c", silent)}}
	for name, tc := range map[string]struct {
		node Node
		want bool
	}{
		"the same log":                     {voter("a", logAt(2, 100)), false},
		"a late word of an old commit":     {voter("a", logAt(2, 100), func(n *Node) { n.Report.Log.Committed = 100 }), false},
		"a follower that has caught up":    {voter("b", logAt(2, 100)), false},
		"proposals that nobody committed":  {voter("a", logAt(2, 102)), false},
		"a log that was not read before":   {voter("c", logAt(3, 500)), false},
		"a new leader":                     {voter("b", logAt(3, 81)), true},
		"a commit beyond what was written": {voter("a", logAt(2, 103)), true},
	} {
		if got := (Survey{ClusterID: "c1", Nodes: []Node{tc.node}}).MovedSince(earlier); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

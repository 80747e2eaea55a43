package survey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Kind is a kind of source.
type Kind int

// The kinds of source.
const (
	// FromLog is a member's database, with its log applied.
	FromLog Kind = iota
	// FromSnapshot is a scheduled snapshot on a node.
	FromSnapshot
	// FromBackup is the newest point of Survey.Backup.
	FromBackup
)

// Source is what a recovery can start from.
type Source struct {
	Kind Kind
	// Node has the log or the snapshot.
	Node Node
	// Location is the snapshot's path on that node, or the source of the backups.
	Location  string
	ClusterID string
	// Revision is the revision that the source has at least.
	Revision int64
	// Time is zero for a log, and for a source that does not record it.
	Time time.Time
}

func (s Source) String() string {
	switch s.Kind {
	case FromLog:
		return "the log of " + s.Node.Name
	case FromSnapshot:
		return fmt.Sprintf("the snapshot %s on %s", s.Location, s.Node.Name)
	default:
		return "the backups in " + s.Location
	}
}

// Choice is what a recovery starts from, and what that gives up.
type Choice struct {
	Source Source
	// Complete is true if the source has every acknowledged write, because every quorum includes a member whose whole
	// log was read.
	Complete bool
	// MayReturn is true if enough members have their data to form a quorum again.
	MayReturn bool
}

// ErrHasQuorum is in the error with which Choose refuses a cluster that works.
var ErrHasQuorum = errors.New("has a quorum")

// ErrNothingLeft is in the error with which Choose refuses a cluster that has no source.
var ErrNothingLeft = errors.New("there is no usable log or backup")

// Choose returns the source with the most acknowledged writes, or the reason not to recover. stopped names the
// members that a person knows to be off, and halted those that the recovery itself has stopped.
func Choose(s Survey, stopped []string, halted ...string) (Choice, error) {
	if err := cmp.Or(s.checkLost(), s.CheckAlone(), s.checkKnown(), s.CheckNames(stopped)); err != nil {
		return Choice{}, err
	}
	if unfenced := s.CheckFenced(slices.Concat(stopped, halted)); unfenced != nil {
		return Choice{}, unfenced
	}
	logs, others := s.sources()
	// Once a plan has a bucket, the snapshots on its nodes may be of any age.
	if len(logs) == 0 && (len(others) == 0 || (s.Backup != nil && s.Backup.Fault != "")) {
		return Choice{}, s.nothingLeft()
	}

	whole := len(s.voters(func(n Node) bool { return s.Log(n) != nil && s.Log(n).Damage == "" }))
	unread := len(s.voters(func(n Node) bool { return n.Report == nil && !n.Foreign && n.EtcdAnswers }))
	choice := Choice{Complete: len(s.voters(func(Node) bool { return true }))-whole < s.quorum(), MayReturn: whole+unread >= s.quorum()}
	if len(logs) == 0 {
		choice.Source = slices.MaxFunc(others, s.compareBackups)
		return choice, nil
	}
	// MaxFunc returns the first of equal logs, so the local log is preferred.
	choice.Source = slices.MaxFunc(logs, func(a, b Source) int { return s.Log(a.Node).compare(s.Log(b.Node)) })
	// Revisions of different clusters cannot be compared. A member's database counts too, since its log may be damaged.
	newer := slices.DeleteFunc(slices.Concat(logs, others), func(source Source) bool {
		return cmp.Or(source.ClusterID, s.ClusterID) != s.ClusterID || source.Revision <= s.Log(choice.Source.Node).Reach
	})
	if len(newer) > 0 {
		choice.Source, choice.Complete = slices.MaxFunc(newer, s.compareBackups), false
	}
	return choice, nil
}

// compareBackups prefers the surveyed cluster's own data, because a recovery gave up the last writes of an earlier
// cluster on purpose.
func (s Survey) compareBackups(a, b Source) int {
	rank := func(source Source) int {
		if cmp.Or(source.ClusterID, s.ClusterID) == s.ClusterID {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Revision, b.Revision))
}

func (s Survey) sources() (logs, others []Source) {
	for _, n := range s.Nodes {
		if log := s.Log(n); log != nil {
			logs = append(logs, Source{Kind: FromLog, Node: n, ClusterID: s.ClusterID, Revision: log.Revision})
		}
		if n.Report == nil {
			continue
		}
		for _, saved := range n.Report.Snapshots {
			// A node that was reset may still have the snapshots of an unrelated cluster.
			if saved.ClusterID == s.ClusterID || s.isEarlier(saved.ClusterID) {
				others = append(others, Source{Kind: FromSnapshot, Node: n, Location: saved.Location, ClusterID: saved.ClusterID, Revision: saved.Revision, Time: saved.Time.Time})
			}
		}
	}
	if b := s.Backup; b != nil && b.Fault == "" {
		others = append(others, Source{Kind: FromBackup, Location: b.Source, ClusterID: b.ClusterID, Revision: b.Revision, Time: b.Time})
	}
	return logs, others
}

func (s Survey) checkLost() error {
	if working := s.WithQuorum(); len(working) > 0 {
		return fmt.Errorf("etcd on %s %w, so there is nothing to recover; to take a working cluster back in time, use spec.recovery or 'etcdplan restore --force'", working[0].Name, ErrHasQuorum)
	}
	return nil
}

// checkKnown returns an error unless the survey is of the current cluster, and has its member list.
func (s Survey) checkKnown() error {
	switch b := s.Backup; {
	case s.isEarlier(s.ClusterID):
		return fmt.Errorf("this node's cluster %s has been replaced by the cluster %s, which this node will join; if that cluster is lost too, run the command on one of its members", s.ClusterID, s.Latest().ClusterID)
	case s.ClusterID == "" || len(s.voters(func(Node) bool { return true })) == 0:
		return errors.New("no node that answers knows the cluster's members; run the command on a member's node, or use 'etcdplan restore SOURCE'")
	case b != nil && b.ClusterID != "" && b.ClusterID != s.ClusterID && !s.isEarlier(b.ClusterID) && b.Revision > s.HighestRevision():
		return fmt.Errorf("the newest backup in %s is from the cluster %s, and is ahead of this node's cluster %s, so this node may have missed a recovery; "+
			"run the command on a member of that cluster, or use 'etcdplan restore' with the source that you mean", b.Source, b.ClusterID, s.ClusterID)
	default:
		return nil
	}
}

func (s Survey) nothingLeft() error {
	var causes []string
	for _, n := range s.Nodes {
		if n.Report != nil && n.Report.NoLog != "" {
			causes = append(causes, n.Name+": "+n.Report.NoLog)
		}
	}
	if s.Backup != nil {
		causes = append(causes, "the backups: "+s.Backup.Fault)
	}
	return fmt.Errorf("%w (%s); give a snapshot or a bucket as the SOURCE, with its keys", ErrNothingLeft, strings.Join(causes, "; "))
}

package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/sleep"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

const (
	// surveyLasts is how long after a survey a recovery may stop members or replace data without asking the nodes again.
	surveyLasts = 5 * time.Second
	// quorumFormsWithin is how long members that could form a quorum get to do so. It outlasts several elections, and
	// a slow answer.
	quorumFormsWithin = 10 * time.Second
)

var errQuorumReturned = errors.New("the cluster has had a quorum since the survey, and may have accepted writes; if it is still lost, run the command again")

// Person is who has ordered a recovery.
type Person interface {
	// Show is given the first survey of a cluster that has no quorum.
	Show(survey.Survey)
	// Confirm is asked before anything stops, and again if the source changes. Its error ends the recovery.
	Confirm(survey.Survey, survey.Choice) error
}

// Recover replaces a cluster that has lost its quorum with a new cluster, whose only member is this node's. It
// starts from the most complete log or from a newer backup, and returns once etcd and the API server answer. It
// continues where an interrupted run ended.
func Recover(ctx context.Context, options Options, wanted Recovery, person Person) (Recovered, error) {
	r := newRecovery(options, wanted)
	defer r.close()
	err := r.undoAfter(ctx, r.recover(ctx, person))
	if err != nil {
		return r.Recovered, err
	}
	// The agent may adopt the new cluster while the API server starts.
	r.handBack()
	return r.Recovered, r.awaitService(ctx)
}

func (r *recovery) recover(ctx context.Context, person Person) error {
	if err := r.readNode(); err != nil {
		return err
	}
	// Otherwise the agent goes on working until the person has agreed.
	if r.unfinished != nil {
		if err := r.takeOver(ctx); err != nil {
			return err
		}
	}
	if note := r.unfinished; r.isInstalled(note) && note.Epoch != nil && r.replacedBy() == nil {
		r.note = note
		return r.startCluster(ctx)
	} else if note != nil && note.Recovers {
		r.begin(restoreNote{Recovers: true})
	}

	r.Progress("Asking the nodes")
	found := r.look(ctx)
	if r.Already = r.note == nil && r.isRecoveredHere(found); r.Already {
		r.Report = *found.Nodes[0].Report.Recovered
		return nil
	}
	if abandoned, err := r.startIfAbandoned(ctx, found); abandoned || err != nil {
		return cmp.Or(err, errors.New("a recovery on another node had stopped this node's etcd, and was given up; etcd has been started again, so see whether it finds a quorum"))
	}
	run := &search{recovery: r, person: person, lookedAt: time.Now(), faults: map[string]string{}, opened: map[string]survey.Log{}}
	if len(found.WithQuorum()) == 0 {
		found.Backup = r.findBackup(ctx, found)
		person.Show(found)
	}
	return run.replace(ctx, found)
}

// isRecoveredHere reports whether the cluster is one that a recovery on this node has started, and is not lost. Its
// only voter needs no other member for a quorum, so it may just be starting.
func (r *recovery) isRecoveredHere(found survey.Survey) bool {
	own := found.Nodes[0]
	if latest := found.Latest(); latest == nil || own.Report.Recovered == nil || latest.ClusterID != found.ClusterID || restore.Origin(r.DataDir) == "" {
		return false
	}
	isAlone := !slices.ContainsFunc(found.Nodes[1:], survey.Node.IsVoter)
	return own.EtcdHasQuorum || (isAlone && own.Report.Log != nil)
}

// startIfAbandoned ends a stop that another node has ordered, if that node has since given its recovery up.
func (r *recovery) startIfAbandoned(ctx context.Context, found survey.Survey) (abandoned bool, err error) {
	stop, err := r.loadStopNote()
	if stop == nil || stop.Replaced != nil || found.Latest() != nil && found.Latest().ClusterID != found.ClusterID ||
		!slices.ContainsFunc(found.Nodes[1:], func(n survey.Node) bool { return n.Name == stop.By && n.Report != nil && !n.Report.Recovering }) {
		return false, err
	}
	if err := r.takeOver(ctx); err != nil {
		return false, err
	}
	return true, r.resumeNode(ctx, stop.By)
}

// search takes a recovery to its point of no return. It chooses the source anew after each stage, since a stage may
// show that a node has come back, or that a source is damaged or shorter than it seemed.
type search struct {
	*recovery
	person   Person
	lookedAt time.Time
	// agreed is the source that the person has confirmed, and built is the source of data.
	agreed, built string
	data          newData
	// faults says why a source cannot be used, and opened how far a log has turned out to reach. Both are by source.
	faults map[string]string
	opened map[string]survey.Log
}

func (s *search) replace(ctx context.Context, first survey.Survey) error {
	began, highest := s.lookedAt, first.HighestRevision()
	for found, hasStopped := first, false; ; {
		s.addFindings(&found)
		if len(found.WithQuorum()) == 0 && (found.MovedSince(first) || found.ClusterID != first.ClusterID) {
			return errQuorumReturned
		}
		choice, err := survey.Choose(found, s.Stopped, s.stoppedNames()...)
		if err != nil {
			return err
		}
		from := choice.Source
		mustStop := !hasStopped || slices.ContainsFunc(found.Nodes[1:], func(n survey.Node) bool { return n.IsReached() && !slices.Contains(s.note.Stopped, n.Name) })

		switch {
		case choice.MayReturn && s.note == nil && s.lookedAt.Sub(began) < quorumFormsWithin:
			sleep.For(ctx, time.Second)
			found = s.lookAgain(ctx, first)
		case s.agreed != from.String():
			s.agreed, err = from.String(), s.agree(ctx, found, choice)
		case s.built != from.String() && (from.Kind != survey.FromLog || !mustStop):
			err = s.build(ctx, found, from)
		case time.Since(s.lookedAt) > surveyLasts:
			found = s.lookAgain(ctx, first)
		case mustStop:
			if s.note == nil {
				s.begin(restoreNote{Recovers: true})
			}
			// The logs count only once nothing can add to them.
			if hasStopped, err = true, s.stopCluster(ctx, &found); err == nil {
				found = s.lookAgain(ctx, first)
			}
		default:
			s.data.Report.HighestRevision = max(s.data.Report.HighestRevision, highest)
			return s.switchOver(ctx, s.data, found)
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
}

// lookAgain surveys the nodes again. The backups cannot have moved without a quorum.
func (s *search) lookAgain(ctx context.Context, first survey.Survey) survey.Survey {
	s.Progress("Asking the nodes again")
	found := s.look(ctx)
	found.Backup, s.lookedAt = first.Backup, time.Now()
	return found
}

// agree asks the person, and then takes the node over.
func (s *search) agree(ctx context.Context, found survey.Survey, choice survey.Choice) error {
	if err := s.person.Confirm(found, choice); err != nil {
		return err
	}
	if err := s.takeOver(ctx); err != nil {
		return err
	}
	if s.ownCluster() != found.ClusterID || s.replacedBy() != nil {
		return errors.New("another recovery has replaced the cluster meanwhile")
	}
	return nil
}

// build stages a source's data, or notes why the source cannot be used.
func (s *search) build(ctx context.Context, found survey.Survey, from survey.Source) error {
	s.built = ""
	err := s.openSource(ctx, from)
	if _, is := errors.AsType[unusable](err); is {
		s.faults[from.String()] = err.Error()
		s.Progress(fmt.Sprintf("Looking for another source, since %s cannot be used: %v", from, err))
		return nil
	} else if err != nil {
		return fmt.Errorf("reading %s: %w", from, err)
	}
	db := s.Database
	if from.Kind == survey.FromLog {
		s.opened[from.String()] = survey.Log{Revision: db.Revision, Damage: db.LogFault}
	}
	if db.Corrupt {
		return fmt.Errorf("the cluster has a CORRUPT alarm, so %s may hold bad data; use 'etcdplan restore --force' with a backup, or with the data directory of a member that you trust", from)
	}
	if err := s.fitToDatabase(); err != nil {
		return err
	}
	if s.data, err = s.stageAlone(ctx, found, from.String(), found.RevisionToPass()); err == nil {
		s.built = from.String()
	}
	return err
}

// stageAlone stages a cluster of one member, with an ID that no cluster has had. Its revision passes served.
func (r *recovery) stageAlone(ctx context.Context, found survey.Survey, source string, served int64) (newData, error) {
	if err := r.checkVersion(); err != nil {
		return newData{}, err
	}
	for _, revision := range r.backedUp {
		served = max(served, revision)
	}
	r.Member.Token, r.Member.Lead = "recovered-"+strings.ToLower(rand.Text()), int64(r.attemptPassing(served)-1)*restore.RevisionBump
	return r.stage(ctx, found, source)
}

// addFindings corrects a survey by what reading the sources has shown.
func (s *search) addFindings(found *survey.Survey) {
	if b := found.Backup; b != nil {
		b.Fault = cmp.Or(b.Fault, s.faults[survey.Source{Kind: survey.FromBackup, Location: b.Source}.String()])
	}
	for _, n := range found.Nodes {
		if n.Report == nil {
			continue
		}
		name := survey.Source{Kind: survey.FromLog, Node: n}.String()
		if fault := s.faults[name]; fault != "" {
			n.Report.Log, n.Report.NoLog = nil, fault
		}
		if opened, was := s.opened[name]; was && n.Report.Log != nil {
			n.Report.Log.Revision, n.Report.Log.Reach, n.Report.Log.Damage = opened.Revision, opened.Revision, opened.Damage
		}
		n.Report.Snapshots = slices.DeleteFunc(n.Report.Snapshots, func(saved v1.SavedSnapshot) bool {
			return s.faults[survey.Source{Kind: survey.FromSnapshot, Node: n, Location: saved.Location}.String()] != ""
		})
	}
}

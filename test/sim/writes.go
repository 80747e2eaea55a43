package sim

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

func (p *pass) Now() time.Time { return p.w.Now }

func (p *pass) Publish(_ context.Context, endpoints []string) error {
	p.w.Endpoints = endpoints
	p.w.writes++
	return nil
}

func (p *pass) AwaitHashes(_ context.Context, decision cluster.Decision, in *reconcile.Input) (bool, error) {
	// The hashes of a large database arrive in a later pass.
	if p.mishap == "hashes-slowly" {
		return false, nil
	}
	in.Hashes = p.w.Hashes(*decision.Hashing)
	p.w.hashings++
	if in.Hashes.Failed == "" {
		p.w.noteHashed(*decision.Hashing)
	}
	return true, nil
}

// PlanUnchanged compares generations, as the controller does. It then pauses, because a controller
// can stall between this check and its write of the journal.
func (p *pass) PlanUnchanged(context.Context) error {
	if !p.w.apiServerUp() || p.generation != p.w.object.Generation || !p.pauseAt(afterPlanCheck) {
		return errInterrupted
	}
	return nil
}

func (p *pass) WriteJournal(_ context.Context, journal v1.EtcdJournalSpec) error {
	w := p.w
	current := p.journalVersion == w.journalVersion
	if !same(&journal, &p.journalRead) {
		if !w.apiServerUp() || !current {
			return errInterrupted
		}
		w.writes++
		w.setJournal(journal)
		if p.Claimed {
			require(!p.editedBeforeActing, "a step was claimed for a plan that had already changed")
			w.Steps[journal.Step.Action]++
			w.noteClaim(journal.Step)
			w.claimedWhileDown[journal.Sequence] = p.subjectDown
			w.subject = cmp.Or(journal.Step.Host, w.subject)
		}
	}
	if current {
		w.noteBackups(p)
		w.noteRecoveryDecision(p)
		// A controller that has stalled may have observed a cluster that was replaced since.
		w.lossNoticed = w.lossNoticed || (p.showsLoss && w.rewound)
		for _, id := range p.frozen {
			w.seenFrozenAt[id] = p.observedAt
		}
	}
	if p.Ready() && current {
		w.noteReady(p.plan)
	}
	w.stopAskedFor = w.stopAskedFor || p.plan.Stopped
	if journal.Step != nil && p.plan.Unsafe() {
		w.unsafeSteps[journal.Sequence] = true
	}
	// If another controller has seen an accident that matters, that accident must have reached the journal.
	w.accidentsSeen = max(w.accidentsSeen, p.accidents)
	p.accidents = w.accidentsSeen
	return nil
}

func (p *pass) WriteMember(_ context.Context, name string, spec v1.EtcdMemberSpec) error {
	w, host, read := p.w, p.w.Host(name), p.membersRead[name]
	if same(&spec, &read.spec) {
		return nil
	}
	if !p.pauseAt(beforeWrite) || !w.apiServerUp() || !w.isAsRead(host, read) {
		return errInterrupted
	}
	w.writes++
	w.backupID = cmp.Or(w.backupID, spec.BackupID)
	w.watch(func() { w.setSpec(host, spec) })
	return nil
}

func (p *pass) Call(_ context.Context, call cluster.Call, deadline time.Time) error {
	w := p.w
	if !p.pauseAt(beforeWrite) || !w.Now.Before(deadline) || p.mishap == "loses-call" {
		return errInterrupted
	}
	arrive := func() {
		w.writes++
		w.watchCall(p, func() {
			members, downgradeTo := slices.Clone(w.Members), w.DowngradeTo
			if err := w.Call(call); err != nil {
				w.printf("  etcd refuses %s %s: %v", call.Action, call.MemberID, err)
			} else {
				w.printf("  etcd takes %s %s", call.Action, call.MemberID)
			}
			if !slices.Equal(members, w.Members) || downgradeTo != w.DowngradeTo {
				w.checkTookEffect(p.Journal.Sequence)
			}
		})
	}
	if p.mishap == "delays-call" {
		w.delayedCalls = append(w.delayedCalls, delayedCall{deadline, arrive})
	} else {
		arrive()
	}
	return nil
}

func (p *pass) Apply(_ context.Context, desired cluster.DesiredState) error {
	if !p.pauseAt(beforeWrite) || !p.w.apiServerUp() {
		return errInterrupted
	}
	before := slices.Clone(p.w.Machines)
	p.w.ApplyDesiredState(desired)
	p.w.checkHooks(before, p)
	return nil
}

func (p *pass) DeleteMember(_ context.Context, name string) error {
	if p.dead || !p.w.apiServerUp() {
		return errInterrupted
	}
	p.w.writes++
	p.w.Host(name).Outside = true
	return nil
}

// pauseAt pauses the pass until the script lets it continue. It returns false if the pass was abandoned meanwhile.
func (p *pass) pauseAt(point pausePoint) bool {
	p.dead = p.dead || !p.pause(point)
	return !p.dead
}

package agent

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
)

const standbyInterval = 500 * time.Millisecond

// RunStandby continues a step whenever no agent is running, and expires the copies on a node that has lost its
// agent. It takes no instruction. It returns an error if the standby must be restarted.
func RunStandby(ctx context.Context, options Options) error {
	a := newAgent(options, nil)
	defer a.close()
	unlock := func() {}
	defer func() { unlock() }()
	for mounts := a.mountSources(); ctx.Err() == nil; {
		if a.mountSources() != mounts {
			return errRemounted
		}
		// The agent may recreate the file, so the lock is taken again each time.
		earlier := unlock
		unlock = a.showItRuns()
		earlier()

		pause := standbyInterval
		if err := a.standIn(ctx); err != nil {
			a.Log.Error(err, "could not stand in for the agent")
		} else if a.standsIn && a.journal.Step == nil {
			pause = idleInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return nil
}

func (a *agent) showItRuns() (unlock func()) {
	unlock, err := fsutil.TryLock(filepath.Join(a.standbyDir(), a.Pod), syscall.LOCK_SH)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.Log.Error(err, "cannot show the agent that its standby runs")
	}
	if unlock == nil {
		return func() {}
	}
	return unlock
}

// standIn runs one tick if no agent is running. It holds the state lock for that tick only, so that a starting
// agent gets the lock.
func (a *agent) standIn(ctx context.Context) error {
	unlock, err := a.lockState()
	if a.standsIn = unlock != nil; !a.standsIn {
		a.progress = progress{}
		return err
	}
	defer unlock()
	// The journal in memory may have changes that a full disk kept out of the file. It is kept unless an agent has
	// written the file since.
	if stored, err := a.loadJournal(); err != nil {
		return err
	} else if a.journal == nil || !bytes.Equal(stored.saved, a.journal.saved) {
		a.journal = stored
	}
	if step := a.journal.Step; step != nil && a.api == nil {
		if a.api, err = newAPIServerClient(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: step.APIServerCA}}); err != nil {
			return err
		}
	}
	a.tick(ctx, nil)
	return nil
}

// standDownIfDone removes the standby once it has no work left. On a node that keeps its member, the standby
// waits only for retention.Age: the agent may have gone because the node is about to leave, or because the
// controller was uninstalled.
func (a *agent) standDownIfDone(observed *observation) {
	if a.journal.AloneSince.IsZero() {
		a.journal.AloneSince = time.Now()
	}
	stays := observed.etcdServes() && time.Since(a.journal.AloneSince) > retention.Age
	if a.journal.Step == nil && (stays || !a.hasCopiesToExpire()) {
		a.removeStandby()
	}
}

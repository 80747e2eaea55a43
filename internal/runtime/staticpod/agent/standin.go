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

// RunStandby answers the other nodes, and stands in whenever no agent is running: it continues a step or a fence,
// and expires the copies on a node that has lost its agent. It takes no instruction. It returns an error if the
// standby must be restarted.
func RunStandby(ctx context.Context, options Options) error {
	a := newAgent(options, nil)
	defer a.close()
	defer a.runBesideTicks(ctx)()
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

		a.replaceAPIServerPair()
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
	if step := a.journal.Step; step != nil && step.APIServerCA != nil && a.api == nil {
		if a.api, err = newAPIServerClient(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: step.APIServerCA}}); err != nil {
			return err
		}
	}
	a.tick(ctx, nil)
	return nil
}

// standDownIfDone removes the standby once the agent has gone for good, as after an uninstall, or on a node that has
// left. The standby cannot tell that from an outage. So on a node that runs a part of the control plane, it waits for
// retention.Age, and the time counts only while the node's member serves.
func (a *agent) standDownIfDone(observed *observation) {
	if a.journal.AloneSince.IsZero() || (observed.etcd != nil && !observed.etcdServes()) {
		// The hour keeps the journal from being written at each tick.
		a.journal.AloneSince = time.Now().Truncate(time.Hour)
	}
	abandoned := time.Since(a.journal.AloneSince) > retention.Age
	switch {
	case a.journal.Step != nil || a.rejoinedCluster() != "" || observed.contents == nil:
	case observed.etcd != nil && abandoned,
		observed.etcd == nil && !a.hasCopiesToExpire() && (observed.apiServer == nil || abandoned):
		a.removeStandby()
	}
}

package agent

import (
	"context"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// The cure of NOSPACE runs beside the ticks, since a defragmentation takes long. It changes nothing on the host but
// its own file. To have a member restarted, even the node's own, it gives an order as any other node would.

// drivesAtMost is how long one driver runs. If the alarm lasts, the next driver has fresh certificates and sizes.
const drivesAtMost = time.Hour

func (o Options) cureDir() string       { return filepath.Join(o.StateDir, "cure") }
func (o Options) cureStatePath() string { return filepath.Join(o.cureDir(), "state.json") }

// readOrEmpty reads one of the cure's files. A file that is missing or damaged reads as empty, which is always safe.
func readOrEmpty[T any](path string) (empty T) {
	if value, _ := readJSON[T](path); value != nil {
		return *value
	}
	return empty
}

func (o Options) cureState() cure.State { return readOrEmpty[cure.State](o.cureStatePath()) }

// cureReport returns the latest cure of this cluster that the node's agent has finished, or nil.
func (a *agent) cureReport() *v1.CureReport {
	if memory := a.cureState().Memory; memory.ClusterID == a.journal.Member.ClusterID {
		return memory.Report
	}
	return nil
}

// cureIfDue starts the driver if the member reports NOSPACE, or if a cure is unfinished.
func (a *agent) cureIfDue(ctx context.Context, observed *observation) {
	if a.curing != nil && !a.curing.hasEnded() {
		return
	}
	status := observed.etcdStatus
	if !a.journal.Managed || !status.HasQuorum {
		return
	}
	state := a.cureState()
	if state.Memory.BeganAt.IsZero() && !slices.ContainsFunc(status.Alarms, func(alarm cluster.Alarm) bool { return alarm.Kind == cluster.AlarmNoSpace }) {
		return
	}
	// The lock keeps the agent and the standby from both driving. Locking the PKI directory needs no disk space.
	unlock, err := fsutil.TryLock(a.PKIDir, syscall.LOCK_EX)
	if unlock == nil {
		a.logFailure(err)
		return
	}

	host, unsaved := a.Options, false
	driver := &cure.Driver{Access: a.cureAccess(observed.clientURL), Self: status.MemberID, State: a.cureState(), Log: a.Log}
	// The node's own description needs no port, so a port that cannot be opened does not stop the cure.
	overPort := driver.Ask
	driver.Ask = func(ctx context.Context, member v1.Peer, request cure.Request) (cure.Agent, error) {
		if member.ID == status.MemberID {
			return host.holdAndDescribe(ctx, request)
		}
		return overPort(ctx, member, request)
	}
	driver.Save = func(state cure.State) {
		err := writeJSON(host.cureStatePath(), state)
		if err != nil && !unsaved {
			host.Log.Error(err, "cannot store the progress of the cure of NOSPACE; going on")
		}
		unsaved = err != nil
	}
	a.curing = startChore(ctx, drivesAtMost, func(ctx context.Context) error {
		defer unlock()
		defer driver.Etcd.Close()
		driver.Run(ctx)
		return nil
	})
}

// cureAccess returns the way to the members and their agents. The caller closes its etcd client.
func (a *agent) cureAccess(ownURL string) cure.Access {
	client := a.Client()
	return cure.Access{
		Etcd: etcd.NewClient(a.credentials), ClientURLs: slices.Concat([]string{ownURL}, a.journal.ClientURLs),
		Ask: func(ctx context.Context, member v1.Peer, request cure.Request) (cure.Agent, error) {
			return cureCall.Do(ctx, client, hostOf(member.PeerURL), request)
		},
	}
}

// RaiseQuota gives every member at least this quota, through the members' agents. It runs on a control-plane node,
// and needs no API server.
func RaiseQuota(ctx context.Context, host Options, quota int64, progress func(format string, args ...any)) (cure.Raised, error) {
	a, err := host.asVisitor()
	if err != nil {
		return cure.Raised{}, err
	}
	defer a.close()
	observed := &observation{directory: a.readManifests()}
	if err := a.connect(); err != nil {
		return cure.Raised{}, err
	}
	access := a.cureAccess(a.clientURL(observed))
	defer access.Etcd.Close()
	return cure.Raise(ctx, &access, quota, progress)
}

// QuotaDirs lists the directories that RaiseQuota reads.
func (o *Options) QuotaDirs() []Dir {
	return slices.DeleteFunc(o.Dirs(), func(dir Dir) bool { return dir.Path == &o.PodLogsDir || dir.Path == &o.DataDir })
}

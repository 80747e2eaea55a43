package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	// stopGrace is the kubelet's default grace period. etcd takes up to 8s to drain its watches.
	stopGrace = 30 * time.Second

	firstBackOff   = 100 * time.Millisecond
	lastBackOff    = 3 * time.Second
	crashLoopAfter = 3
)

// etcdProcess is one run of etcd.
type etcdProcess struct {
	*child.Process
	// logOffset is where its output begins in the host's log.
	logOffset int64
	// served is the first status in which the process was a working member.
	served atomic.Pointer[cluster.EndpointStatus]
	// joins is set during a joining member's first run, until the member has caught up.
	joins bool
}

func (h *host) logPath() string { return filepath.Join(h.dir, "etcd.log") }

// startIfDue starts a member that is not running, as a kubelet would, unless its data is gone.
func (h *host) startIfDue(ctx context.Context) {
	if h.process != nil || h.actual.Config == nil || time.Now().Before(h.startAt) || ctx.Err() != nil {
		return
	}
	if h.inspectData(); h.actual.Data == v1.DataLost || h.actual.Error != "" {
		return
	}
	if err := h.start(ctx); err != nil {
		h.noteExit(err.Error())
	}
}

func (h *host) start(ctx context.Context) error {
	log, err := os.OpenFile(h.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // etcd has its own descriptor
	info, err := log.Stat()
	if err != nil {
		return err
	}

	cmd := etcdCommand(h.runtime.options.Binaries.Path(h.actual.Config.Version), h.args())
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, log, log
	started, err := child.Start(cmd)
	if err != nil {
		return err
	}
	h.process = &etcdProcess{Process: started, logOffset: info.Size(), joins: !h.hadData && h.membership.token == ""}

	process, want := h.process, version.Of(h.actual.Config.Version)
	h.runtime.running.Go(func() {
		h.awaitService(ctx, process, want)
		h.nudge()
		<-process.Done()
		h.nudge()
	})
	return nil
}

// awaitService returns once the process serves as the right version, or has ended.
func (h *host) awaitService(ctx context.Context, process *etcdProcess, want version.Version) {
	client := etcd.NewClient(h.runtime.tls)
	defer client.Close()
	for pause := busyInterval; ; pause = min(pause+pause/8, idleInterval) {
		select {
		case <-process.Done():
			return
		case <-time.After(pause):
		}
		if status := client.Probe(ctx, h.client.url); (status.HasQuorum || status.Learner) && status.Version == want {
			process.served.Store(&status)
			return
		}
	}
}

func (h *host) superviseProcess(ctx context.Context) {
	if h.process == nil {
		return
	}
	if status := h.process.served.Load(); status != nil {
		h.failures, h.actual.CrashLooping, h.actual.DataVersion, h.actual.DataRevision = 0, false, "", 0
		h.cancelRollback()
		if h.actual.MemberID == "" && h.hadData {
			h.actual.ClusterID, h.actual.MemberID = status.ClusterID, status.MemberID
		}
	}

	select {
	case <-h.process.Done():
	default:
		h.flushIncomingSnapshot()
		h.endStall(ctx)
		return
	}
	ending := "exit status 0"
	if err := h.process.Err(); err != nil {
		ending = err.Error()
	}
	if lastLines := logs.TerminationMessageIn(h.logPath(), h.process.logOffset); lastLines != "" {
		ending += ": " + lastLines
	}
	h.process = nil
	if err := h.readData(); err != nil && !strings.Contains(ending, "database") {
		ending += "; its database cannot be read: " + logs.PlainText(err.Error())
	}
	h.noteExit(ending)
}

func (h *host) noteExit(ending string) {
	h.actual.Exits++
	h.failures++
	h.actual.LastExit, h.actual.CrashLooping = ending, h.failures >= crashLoopAfter
	h.startAt = time.Now().Add(min(firstBackOff<<min(h.failures-1, 10), lastBackOff))
	h.reportFullDisk(errors.New(ending))
}

// reportFullDisk calls Options.Fault if the disk is full, so that the plan is not blamed. It also checks the free
// space, since etcd may be unable to log the cause.
func (h *host) reportFullDisk(cause error) {
	var disk syscall.Statfs_t
	nearlyFull := syscall.Statfs(h.dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) < 1<<20
	if nearlyFull || strings.Contains(cause.Error(), syscall.ENOSPC.Error()) {
		h.runtime.options.Fault(fmt.Errorf(
			"the disk that holds %s is full; each member needs about 130 MB and twice its data, so free some space, or use another directory", h.dir))
	}
}

// stopGracefully stops etcd. It cuts the grace period short only when the whole Runtime closes.
func (h *host) stopGracefully(ctx context.Context) {
	if h.process == nil {
		return
	}
	process := h.process
	defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGKILL) })()
	// A frozen process could not act on SIGTERM.
	process.Signal(syscall.SIGCONT)
	process.Stop(stopGrace)
	h.process = nil
	h.report()
}

// readData reads the data's version and revision. etcd must have stopped, since it locks the database.
func (h *host) readData() (err error) {
	if h.inspectData(); h.actual.Data != v1.DataPresent {
		return nil
	}
	if h.actual.DataVersion, err = datadir.DataVersion(datadir.Database(h.dataDir())); err == nil {
		h.actual.DataRevision, err = source.Revision(datadir.Database(h.dataDir()))
	}
	return err
}

package process

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// localRollback is the configuration to restore if a restarted etcd has not served in time.
type localRollback struct {
	config *v1.MemberConfig
	at     time.Time
}

var _ runner.Driver = (*host)(nil)

// handleInstruction executes a new instruction to its end, and then replies. Any error rejects the instruction.
func (h *host) handleInstruction(ctx context.Context, in *v1.Instruction) {
	// The planner updates a joining member's peers without a new sequence number.
	if in != nil && !runner.IsNew(in, h.actual) && in.Task == v1.TaskJoin && in.MemberID == h.actual.MemberID {
		h.membership.peers = in.Peers
	}

	if runner.IsNew(in, h.actual) {
		h.snapshots.Cancel()
	}
	reply, err := runner.Handle(ctx, h, in, h.actual)
	if err != nil {
		h.reportFullDisk(err)
	}
	if reply != nil {
		h.actual.Sequence, h.actual.Outcome, h.actual.Detail, h.detail = reply.Sequence, reply.Outcome, cmp.Or(reply.Detail, h.detail), ""
	}
}

// Admit runs the preflight check of the instruction's configuration.
func (h *host) Admit(ctx context.Context, in *v1.Instruction) error {
	if in.Config != nil {
		if result := h.runtime.checker.preflight(ctx, *in.Config); result.Reason != "" {
			return errors.New(result.Message)
		}
		return h.certificates.CanTrust(in.Config.TrustedCAs)
	}
	return nil
}

func (h *host) Bootstrap(ctx context.Context, in *v1.Instruction) error {
	// A random token gives a cluster that is bootstrapped again other IDs.
	h.membership = membership{token: rand.Text()}
	if seed := h.runtime.options.Seed; seed != "" && h.actual.Data == v1.DataNone {
		if err := h.restore(seed, in.Config); err != nil {
			return err
		}
	}
	return h.switchTo(ctx, in.Config)
}

func (h *host) Join(ctx context.Context, in *v1.Instruction) error {
	h.actual.ClusterID, h.actual.MemberID = in.ClusterID, in.MemberID
	h.membership = membership{peers: in.Peers}
	return h.switchTo(ctx, in.Config)
}

func (*host) RestartAPIServer(context.Context, *v1.Instruction) error {
	return errors.New("a member that runs as a local process has no API server to restart")
}

func (h *host) Restart(ctx context.Context, in *v1.Instruction) error {
	if in.Defragment != nil {
		return h.defragment(ctx, in)
	}
	if err := runner.OtherVotersAnswer(ctx, h.etcd, in, h.client.url); err != nil {
		return err
	}
	previous := h.actual.Config
	h.actual.Restarting = true
	h.report()

	err := h.switchTo(ctx, in.Config)
	if err == nil {
		h.rollback = nil
		if in.FallBack && in.Timeout != nil {
			h.rollback = &localRollback{config: previous, at: time.Now().Add(in.Timeout.Duration)}
		}
	}
	h.actual.Restarting = h.rollback != nil
	return err
}

// switchTo stops etcd, and sets it to start on config. If config's version cannot read the data, the previous
// configuration starts again instead.
func (h *host) switchTo(ctx context.Context, config *v1.MemberConfig) error {
	h.stopGracefully(ctx)
	h.startAt = time.Time{}
	if runner.LowersMinor(h.actual.Config, config) {
		if err := h.readData(); err != nil {
			return fmt.Errorf("could not tell whether etcd %s can read the data: %w", config.Version, err)
		}
		if err := runner.CanRead(config, h.actual.DataVersion); err != nil {
			return err
		}
	}
	if err := h.certificates.Trust(config.TrustedCAs); err != nil {
		return err
	}
	h.actual.Config = config
	h.failures, h.actual.Exits, h.actual.CrashLooping, h.actual.LastExit = 0, 0, false, ""
	return nil
}

func (h *host) rollBackIfDue(ctx context.Context) {
	if h.rollback == nil || time.Now().Before(h.rollback.at) {
		return
	}
	lastExit := h.actual.LastExit
	if err := h.switchTo(ctx, h.rollback.config); err != nil {
		h.actual.Detail = logs.PlainText("the member has not become healthy, and " + err.Error())
	} else {
		h.actual.Outcome, h.actual.LastExit = v1.OutcomeFellBack, lastExit
	}
	h.cancelRollback()
}

func (h *host) cancelRollback() { h.rollback, h.actual.Restarting = nil, false }

// Decommission moves the data to a backup directory, and leaves the host without a member.
func (h *host) Decommission(ctx context.Context, in *v1.Instruction) error {
	h.stopGracefully(ctx)
	backupDir := retention.RemovedPath(h.copies().RemovedPrefix, h.actual.MemberID)
	if in.Recovery != nil || h.runtime.wasReplaced(h.cluster, h.actual.ClusterID) {
		backupDir = h.asidePath()
	}
	if err := os.Rename(h.dataDir(), backupDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	h.actual = v1.EtcdMemberStatus{Data: v1.DataNone, Incarnation: h.actual.Incarnation, CertificateNotAfter: h.actual.CertificateNotAfter, Certificates: h.actual.Certificates}
	h.membership, h.hadData, h.rollback = membership{}, false, nil
	return nil
}

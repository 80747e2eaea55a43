package process

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// fallback is the configuration to restore if a restarted etcd has not served in time.
type fallback struct {
	config *v1.MemberConfig
	at     time.Time
}

var _ runner.Driver = (*host)(nil)

// handleInstruction executes a new instruction to its end, and then replies. Any error rejects the instruction.
func (h *host) handleInstruction(ctx context.Context, in *v1.Instruction) {
	// The planner updates a joining member's peers without a new sequence number.
	if in != nil && !runner.IsNew(in, h.truth) && in.Task == v1.TaskJoin && in.MemberID == h.truth.MemberID {
		h.membership.peers = in.Peers
	}

	reply, err := runner.Handle(ctx, h, in, h.truth)
	if err != nil {
		h.blameDisk(err)
	}
	if reply != nil {
		h.truth.Sequence, h.truth.Outcome, h.truth.Detail = reply.Sequence, reply.Outcome, reply.Detail
	}
}

// Admit runs the preflight check of the instruction's configuration.
func (h *host) Admit(ctx context.Context, in *v1.Instruction) error {
	if in.Config != nil {
		if result := h.runtime.checker.check(ctx, *in.Config); result.Reason != "" {
			return errors.New(result.Message)
		}
	}
	return nil
}

func (h *host) Bootstrap(ctx context.Context, in *v1.Instruction) error {
	// A random token gives a cluster that is founded again other IDs.
	h.membership = membership{token: rand.Text()}
	if seed := h.runtime.options.Seed; seed != "" && h.truth.Data == v1.DataNone {
		if err := h.restore(seed, in.Config); err != nil {
			return err
		}
	}
	return h.switchTo(ctx, in.Config)
}

func (h *host) Join(ctx context.Context, in *v1.Instruction) error {
	h.truth.ClusterID, h.truth.MemberID = in.ClusterID, in.MemberID
	h.membership = membership{peers: in.Peers}
	return h.switchTo(ctx, in.Config)
}

func (*host) RestartAPIServer(context.Context, *v1.Instruction) error {
	return errors.New("a member that runs as a local process has no API server to restart")
}

func (h *host) Restart(ctx context.Context, in *v1.Instruction) error {
	if err := runner.OtherVotersAnswer(ctx, h.etcd, in, h.client.url); err != nil {
		return err
	}
	previous := h.truth.Config
	h.truth.Restarting = true
	h.report()

	err := h.switchTo(ctx, in.Config)
	if err == nil {
		h.fallback = nil
		if in.FallBack && in.Timeout != nil {
			h.fallback = &fallback{config: previous, at: time.Now().Add(in.Timeout.Duration)}
		}
	}
	h.truth.Restarting = h.fallback != nil
	return err
}

// switchTo stops etcd, and sets it to start on config. If the data has moved past that
// version, what ran before starts again instead.
func (h *host) switchTo(ctx context.Context, config *v1.MemberConfig) error {
	h.stopGracefully(ctx)
	h.startAt = time.Time{}
	if runner.LowersMinor(h.truth.Config, config) {
		if err := h.readData(); err != nil {
			return fmt.Errorf("could not tell whether etcd %s can read the data: %w", config.Version, err)
		}
		if err := runner.CanRead(config, h.truth.DataVersion); err != nil {
			return err
		}
	}
	h.truth.Config = config
	h.failures, h.truth.Exits, h.truth.CrashLooping, h.truth.LastExit = 0, 0, false, ""
	return nil
}

func (h *host) fallBackIfDue(ctx context.Context) {
	if h.fallback == nil || time.Now().Before(h.fallback.at) {
		return
	}
	lastExit := h.truth.LastExit
	if err := h.switchTo(ctx, h.fallback.config); err != nil {
		h.truth.Detail = logs.PlainText("it has not returned, and " + err.Error())
	} else {
		h.truth.Outcome, h.truth.LastExit = v1.OutcomeFellBack, lastExit
	}
	h.disarmFallback()
}

func (h *host) disarmFallback() { h.fallback, h.truth.Restarting = nil, false }

// Decommission moves the data to a backup directory, and leaves the host without a member.
func (h *host) Decommission(ctx context.Context, _ *v1.Instruction) error {
	h.stopGracefully(ctx)
	aside := retention.RemovedPath(h.copies().RemovedPrefix, h.truth.MemberID)
	if err := os.Rename(h.dataDir(), aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	h.truth = v1.EtcdMemberStatus{Data: v1.DataNone, Incarnation: h.truth.Incarnation, CertificateNotAfter: h.truth.CertificateNotAfter}
	h.membership, h.hadData, h.fallback = membership{}, false, nil
	return nil
}

func (h *host) Snapshot(ctx context.Context, in *v1.Instruction) (path string, err error) {
	err = h.etcd.Snapshot(ctx, h.client.url, func(stream io.Reader) error {
		path, err = snapshot.Save(stream, h.copies().SnapshotsDir, h.truth.ClusterID, time.Now(), int(in.Keep))
		return err
	})
	return path, err
}

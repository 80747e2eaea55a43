package process

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// defragment restarts etcd on a port that no client knows, has it defragment there, and restarts it on its own port.
func (h *host) defragment(ctx context.Context, in *v1.Instruction) error {
	if err := datadir.NeedRoomToDefragment(h.dataDir(), in.Defragment.BytesInUse); err != nil {
		return err
	}
	hidden, err := reservePort(h.runtime.options.Address)
	if err != nil {
		return err
	}
	defer func() { _ = hidden.claim.Close() }()
	if err := runner.OtherVotersAnswer(ctx, h.etcd, in, h.client.url); err != nil {
		return err
	}
	h.actual.Restarting = true
	h.report()
	defer func() { h.actual.Restarting = h.rollback != nil }()

	h.stopGracefully(ctx)
	h.hiddenURL = hidden.url
	failure := h.defragmentHidden(ctx, in)
	h.stopGracefully(ctx)
	h.hiddenURL = ""

	// If etcd does not come back, the host's loop reports that, and starts it again.
	status, err := h.startAndAwait(ctx, h.client.url, in.Timeout.Duration)
	if h.detail = runner.NotDefragmented(failure); failure == nil && err == nil && !runner.HasShrunk(in.Defragment, status.DBSize) {
		h.detail = runner.Undone(status.DBSize)
	}
	return nil
}

func (h *host) defragmentHidden(ctx context.Context, in *v1.Instruction) error {
	status, err := h.startAndAwait(ctx, h.hiddenURL, in.Timeout.Duration)
	if err != nil || runner.HasShrunk(in.Defragment, status.DBSize) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, in.Defragment.Allowance())
	defer cancel()
	return h.etcd.Defragment(ctx, h.hiddenURL)
}

// startAndAwait starts etcd, and returns its status once it has caught up with the leader.
func (h *host) startAndAwait(ctx context.Context, clientURL string, timeout time.Duration) (status cluster.EndpointStatus, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	h.startAt = time.Time{}
	if h.startIfDue(ctx); h.process == nil {
		return status, errors.New("etcd did not start")
	}
	h.report()
	for !h.etcd.HasQuorum(ctx, clientURL) {
		select {
		case <-h.process.Done():
			return status, errors.New("etcd exited after its restart")
		case <-ctx.Done():
			return status, fmt.Errorf("etcd did not serve within %s of its restart", timeout)
		case <-time.After(busyInterval):
		}
	}
	// The first probe may have read the size before the member had caught up.
	return h.etcd.Probe(ctx, clientURL), nil
}

package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// streamIdleTimeout is the silence after which a member that sends a snapshot counts as hung.
const streamIdleTimeout = 10 * time.Second

var errStreamIdle = fmt.Errorf("it sent nothing for %s", streamIdleTimeout)

// Snapshot hands save a stream of the member's database, which is no older than the call. If the
// stream fails, that is the error, whatever save makes of it.
func (c *Client) Snapshot(ctx context.Context, clientURL string, save func(io.Reader) error) error {
	switch answer := c.Ask(ctx, clientURL); {
	case answer.AuthError != "":
		return errors.New(answer.AuthError)
	case answer.Error != "":
		return errors.New("the member " + answer.Error)
	case !answer.HasQuorum:
		return errors.New("the member cannot confirm that its data is current")
	}
	member, err := c.member(clientURL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A probe would be no sign of life here: a busy member misses one, and still streams.
	idle := time.AfterFunc(streamIdleTimeout, func() { cancel(errStreamIdle) })
	defer idle.Stop()
	explain := func(err error) error {
		if denied := c.denial(clientURL, err); denied != "" {
			return explained{denied, err}
		}
		return explained{fmt.Sprintf("the member broke off its snapshot (%s); try again once it is healthy", Cause(cmp.Or(context.Cause(ctx), err))), err}
	}

	snapshot, err := member.SnapshotWithVersion(ctx)
	if err != nil {
		return explain(err)
	}
	stream := &watchedStream{Reader: snapshot.Snapshot, idle: idle, explain: explain}
	err = errors.Join(save(stream), snapshot.Snapshot.Close())
	return cmp.Or(stream.failure, err)
}

// watchedStream runs a timer only while it waits for the member, and not while its reader is busy.
type watchedStream struct {
	io.Reader
	idle    *time.Timer
	explain func(error) error
	failure error
}

func (s *watchedStream) Read(buffer []byte) (int, error) {
	s.idle.Reset(streamIdleTimeout)
	defer s.idle.Stop()
	n, err := s.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure = s.explain(err)
		return n, s.failure
	}
	return n, err
}

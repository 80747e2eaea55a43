package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/connectivity"
)

// streamIdleTimeout is how long a member may send nothing during a snapshot before it counts as hung.
const streamIdleTimeout = 10 * time.Second

var errStreamIdle = fmt.Errorf("it sent nothing for %s", streamIdleTimeout)

// Snapshot streams the member's database to save. The data is at least as recent as the call. If the stream
// fails, Snapshot returns the stream's error, whatever save returns. The stream fails as soon as the member begins to
// stop.
func (c *Client) Snapshot(ctx context.Context, clientURL string, save func(io.Reader) error) error {
	switch status := c.Probe(ctx, clientURL); {
	case status.AuthError != "":
		return errors.New(status.AuthError)
	case status.Error != "":
		return errors.New("the member " + status.Error)
	case !status.HasQuorum:
		return errors.New("the member cannot confirm that its data is current")
	}
	member, err := c.member(clientURL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The stream itself is timed, because a busy member may fail a probe and still be streaming.
	idle := time.AfterFunc(streamIdleTimeout, func() { cancel(errStreamIdle) })
	defer idle.Stop()
	// A member that is stopping sends GOAWAY, and then waits several seconds for open streams.
	go func() {
		if member.ActiveConnection().WaitForStateChange(ctx, connectivity.Ready) {
			cancel(errLinkEnded)
		}
	}()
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

// watchedStream is a snapshot stream with an idle timer. The timer runs only during a Read, so that a slow
// consumer does not count against the member.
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

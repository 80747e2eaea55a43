package relay

import (
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	dialTimeout = time.Second
	// largestAcknowledgement is the size of a TLS record with HTTP/2 pings and window updates,
	// with which a client answers a watch's events. Every write of an API server is larger.
	largestAcknowledgement = 80
	// callIsDueWithin allows for a timer that fires a little early or late.
	callIsDueWithin = 25 * time.Millisecond
	// inUseFor is the time after a connection's last call in which another call is likely.
	inUseFor = time.Second
)

// connection is one client's connection, with its counterpart at a target.
type connection struct {
	client *net.TCPConn
	// close ends both sides, and then closes closed.
	close  func()
	closed chan struct{}

	mu sync.Mutex
	// target is the client URL of the voter that the connection goes to. It is empty until a voter has been
	// reached.
	target string
	// calledAt is when the client last sent something that may be a call, and pause is how long
	// it had been quiet before it began that burst of calls.
	calledAt time.Time
	pause    time.Duration
}

// carry relays a connection until either side ends it.
func (r *Relay) carry(client *net.TCPConn) {
	if socket, err := client.SyscallConn(); err != nil || endRepairMode(socket) != nil {
		_ = client.Close() // its client connects again
		return
	}
	c := &connection{client: client, closed: make(chan struct{}), calledAt: time.Now()}
	c.close = sync.OnceFunc(func() {
		_ = client.Close() // nothing can be done about a failure
		close(c.closed)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connections = append(r.connections, c)
	targets := r.targets

	r.running.Go(func() {
		defer r.forget(c)
		defer c.close()
		voter := c.dial(targets)
		if voter == nil {
			return
		}
		defer func() { _ = voter.Close() }()
		r.running.Go(func() {
			defer c.close()
			_, _ = io.Copy(client, voter) // the client finds out by the close
		})
		r.running.Go(func() {
			defer c.close()
			_, _ = io.Copy(calls{c, voter}, client)
		})
		<-c.closed
	})
}

func (r *Relay) forget(c *connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connections = slices.DeleteFunc(r.connections, func(other *connection) bool { return other == c })
}

// dial connects to the first target that it can reach. It returns nil if there is none.
func (c *connection) dial(targets []string) net.Conn {
	for _, target := range targets {
		parsed, err := url.Parse(target)
		if err != nil {
			continue
		}
		if voter, err := net.DialTimeout("tcp", parsed.Host, dialTimeout); err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.target = target
			return voter
		}
	}
	return nil
}

// calls passes what a client sends on to its voter, and notes when that may have been a call.
type calls struct {
	from  *connection
	voter net.Conn
}

func (w calls) Write(data []byte) (int, error) {
	if len(data) > largestAcknowledgement {
		w.from.noteCall()
		// A large call may wait for the voter to read it.
		defer w.from.noteCall()
	}
	return w.voter.Write(data)
}

func (c *connection) noteCall() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if quiet := time.Since(c.calledAt); quiet > callIsDueWithin {
		c.pause = quiet
	}
	c.calledAt = time.Now()
}

func (c *connection) isInUse() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.calledAt) < inUseFor
}

func (c *connection) goesTo() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.target
}

// closeIfNoCallSince closes the connection if it has had no call since the given time and no call is due. It
// reports whether it did.
func (c *connection) closeIfNoCallSince(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Much of an API server's work runs on timers, such as the renewal of leases, so the last pause predicts the
	// next call.
	nextIsDue := (time.Since(c.calledAt) - c.pause).Abs() < callIsDueWithin
	if nextIsDue || c.hasUnread() || !c.calledAt.Before(since) {
		return false
	}
	c.close()
	return true
}

// hasUnread reports whether the kernel holds something from the client that has yet to be relayed.
func (c *connection) hasUnread() (unread bool) {
	if raw, err := c.client.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed connection has nothing
			n, _, _ := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
			unread = n > 0
		})
	}
	return unread
}

// byTarget groups the connections by target. It leaves out connections that have not reached a target yet.
func (r *Relay) byTarget() map[string][]*connection {
	grouped := map[string][]*connection{}
	for _, c := range r.open() {
		if target := c.goesTo(); target != "" {
			grouped[target] = append(grouped[target], c)
		}
	}
	return grouped
}

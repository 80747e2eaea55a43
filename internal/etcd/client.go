// Package etcd observes and changes one cluster.
//
// It talks to each member on a separate connection, and every call has a deadline, so that a hung member
// costs one timeout and does not hide the other members. It never retries a change: after an error, the
// outcome is unknown until the next observation.
package etcd

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/usage"
)

const (
	// readBuffer can be small, because TLS has a buffer of its own.
	readBuffer = 1 << 10
	// idleHTTPTimeout closes a connection that not every poll uses. One page of metrics leaves it with 100 KiB of buffers.
	idleHTTPTimeout = 15 * time.Second
)

// Cluster is what the controller needs of etcd.
type Cluster interface {
	Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus
	Recheck(ctx context.Context, earlier map[string]cluster.EndpointStatus) (map[string]cluster.EndpointStatus, bool)
	Hashes(ctx context.Context, request cluster.Hashing) cluster.Hashes
	CachedHashes(ctx context.Context, clientURLs []string) map[string]cluster.Hash
	Usage(ctx context.Context, request UsageRequest) (usage.Report, error)
	Do(ctx context.Context, call cluster.Call) error
	CloseIdleHTTP()
	Close()
}

// Connector makes a Cluster from credentials.
type Connector func(*tls.Config) Cluster

// Connect is the Connector of real etcd. Its connections are cheap to keep, since a controller may have thousands.
func Connect(config *tls.Config) Cluster {
	c := NewClient(config)
	// With a fixed window, gRPC sends no ping after each answer to estimate the bandwidth.
	c.dialOptions = []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(linkWindow), grpc.WithStaticConnWindowSize(linkWindow), grpc.WithReadBufferSize(readBuffer),
		grpc.WithChainUnaryInterceptor(sendNoDeadline),
	}
	c.http.Transport.(*http.Transport).IdleConnTimeout = idleHTTPTimeout
	return c
}

// Client is a Cluster. It is safe for concurrent use.
type Client struct {
	tls  *tls.Config
	http *http.Client
	user *user
	// dialOptions are added to those of clientv3.
	dialOptions []grpc.DialOption

	mu      sync.Mutex
	members map[string]*clientv3.Client
	caches  map[string]cacheWatch
	// compacted holds the latest compaction that each member has confirmed as finished.
	compacted map[string]int64
}

// NewClient returns a Client that connects to each member on first use.
func NewClient(config *tls.Config) *Client {
	return &Client{
		tls:       config,
		http:      &http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone()}},
		user:      &user{},
		members:   map[string]*clientv3.Client{},
		caches:    map[string]cacheWatch{},
		compacted: map[string]int64{},
	}
}

// NewClientVia returns a Client for one member, which gets its connections from dial.
func NewClientVia(config *tls.Config, dial func(context.Context) (net.Conn, error)) *Client {
	c := NewClient(config)
	c.dialOptions = []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) })}
	return c
}

func (c *Client) member(clientURL string) (*clientv3.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if member, connected := c.members[clientURL]; connected {
		return member, nil
	}
	member, err := clientv3.New(clientv3.Config{
		Endpoints: []string{clientURL}, TLS: c.tlsFor(clientURL), Logger: zap.NewNop(), MaxUnaryRetries: 1, DialOptions: c.dialOptions,
	})
	if err == nil {
		c.members[clientURL] = member
	}
	return member, err
}

func (c *Client) isConnected(clientURL string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.members[clientURL] != nil
}

// disconnect closes the selected connections, so that the next call dials again. With gRPC's own back-off, a
// member that has recovered would still look dead.
func (c *Client) disconnect(unwanted func(clientURL string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for clientURL, member := range c.members {
		if unwanted(clientURL) {
			_ = member.Close() // Close reports only the cancellation that it causes
			delete(c.members, clientURL)
		}
	}
}

// CloseIdleHTTP drops the HTTP connections that no request is using. The gRPC connections stay.
func (c *Client) CloseIdleHTTP() { c.http.CloseIdleConnections() }

// Close drops every connection.
func (c *Client) Close() {
	c.disconnect(func(string) bool { return true })
	c.CloseIdleHTTP()
}

// each calls ask for every member concurrently, and returns the results for which ask returned true.
func each[T any](clientURLs []string, ask func(clientURL string) (T, bool)) map[string]T {
	results := make(map[string]T, len(clientURLs))
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, clientURL := range clientURLs {
		asking.Go(func() {
			if result, ok := ask(clientURL); ok {
				mu.Lock()
				defer mu.Unlock()
				results[clientURL] = result
			}
		})
	}
	asking.Wait()
	return results
}

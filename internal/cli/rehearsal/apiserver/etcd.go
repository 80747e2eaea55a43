package apiserver

import (
	"context"
	"fmt"
	"net"
	"os"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

const connectionBuffer = 256 << 10

// startEtcd starts the API server's own etcd. It has no socket at all: the returned
// client reaches it through memory, so nothing can get round the API server's token.
func (s *Server) startEtcd(ctx context.Context, parent string, logger *zap.Logger) (*kubernetes.Client, error) {
	if parent != "" {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp(parent, "apiserver-")
	if err != nil {
		return nil, err
	}
	s.onStop(func() { _ = os.RemoveAll(dir) })

	etcd, err := embed.StartEtcd(etcdConfig(dir, logger))
	if err != nil {
		return nil, fmt.Errorf("starting its etcd: %w", err)
	}
	s.onStop(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	listener := bufconn.Listen(connectionBuffer)
	// A handler that outlived Stop would read from a closed database.
	rpc := v3rpc.Server(etcd.Server, nil, nil, grpc.WaitForHandlers(true))
	go func() { _ = rpc.Serve(listener) }() // returns when stopped
	s.onStop(rpc.Stop)

	client, err := kubernetes.New(clientv3.Config{
		Endpoints: []string{"unix://in-memory"}, // a scheme that needs no name lookup
		Logger:    logger,
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		})},
	})
	if err != nil {
		return nil, fmt.Errorf("connecting to its etcd: %w", err)
	}
	s.onStop(func() { _ = client.Close() })
	return client, nil
}

func etcdConfig(dir string, logger *zap.Logger) *embed.Config {
	config := embed.NewConfig()
	config.Dir = dir
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	config.ListenPeerUrls = nil
	config.ListenClientUrls = nil
	config.UnsafeNoFsync = true
	// A lone member still waits out one election timeout before it leads.
	config.TickMs = 10
	config.ElectionMs = 50
	// A held rehearsal may run for days.
	config.AutoCompactionMode = embed.CompactorModePeriodic
	config.AutoCompactionRetention = "1h"
	return config
}

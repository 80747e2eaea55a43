// Package apiserver runs, inside this process, a Kubernetes API server that serves
// etcdplan's resources.
//
// It is the real apiextensions-apiserver on a throwaway etcd, so validation, defaults,
// watches, server-side apply and kubectl behave as in a cluster. It stores no core
// kinds and has no garbage collector, and every namespace exists. It listens on
// loopback only, and rejects any request without its token.
//
// Several servers may run at once. They share klog, which writes to standard error
// until RedirectKlog is called; they print nothing else.
package apiserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/etcdplan/etcdplan/internal/pki"
)

// Options configures a Server. The zero value works.
type Options struct {
	// Dir is where the server makes a private directory, which Stop removes.
	// The default is the system's temporary directory.
	Dir string
	// Address is the loopback IP to listen on, at a free port. The default is 127.0.0.1.
	Address string
	// Log receives warnings from the server's etcd and its listener.
	Log io.Writer
	// Abort is called when the server's etcd cannot go on, as on a full disk, and must end
	// the process. Without it, etcd exits with 1, or panics.
	Abort func(error)
	// Pages are further handlers, by path. Like every request, they need the token.
	Pages map[string]http.Handler
}

// Server is a running API server. Its methods are safe for concurrent use.
type Server struct {
	config   *rest.Config
	cleanups []func()
	stopOnce sync.Once
}

// Start returns an empty server once it serves etcdplan's resources. The context
// bounds the start only: the server runs until Stop.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{}
	if err := s.start(ctx, options); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting the embedded API server: %w", err)
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, options Options) error {
	log := synchronised(options.Log)
	listener, err := s.listen(cmp.Or(options.Address, "127.0.0.1"))
	if err != nil {
		return err
	}
	etcd, err := s.startEtcd(ctx, options.Dir, abortingOnFatal(newEtcdLogger(log), options.Abort))
	if err != nil {
		return err
	}
	api, err := newAPI(s.Config(), etcd)
	if err != nil {
		return err
	}
	s.onStop(api.Destroy)
	for path, page := range options.Pages {
		api.Handler.NonGoRestfulMux.Handle(path, page)
	}

	// The generic server's own Run drains connections for seconds, and prints failed
	// handshakes to standard error. So its handler and controllers are run here.
	running, stopRunning := context.WithCancel(context.WithoutCancel(ctx))
	web := &http.Server{
		Handler:           api.Handler,
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(slog.NewTextHandler(log, nil), slog.LevelWarn),
	}
	api.PrepareRun()
	go func() { _ = web.Serve(listener) }() // returns when closed
	s.onStop(func() { _ = web.Close() })
	s.onStop(stopRunning)
	api.RunPostStartHooks(running)

	return s.InstallCRDs(ctx)
}

// listen opens a TLS listener, and records how clients reach it.
func (s *Server) listen(address string) (net.Listener, error) {
	if !net.ParseIP(address).IsLoopback() {
		return nil, fmt.Errorf("address %q is not a loopback IP; use 127.0.0.1 or ::1", address)
	}
	authority, err := pki.NewAuthority(name + "-ca")
	if err != nil {
		return nil, err
	}
	pair, err := authority.Issue(name, []string{address, "localhost"})
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", net.JoinHostPort(address, "0"), &tls.Config{
		Certificates: []tls.Certificate{cert},
		NextProtos:   []string{"h2", "http/1.1"},
		MinVersion:   tls.VersionTLS12,
	})
	if err != nil {
		return nil, err
	}
	s.onStop(func() { _ = listener.Close() })
	s.config = &rest.Config{
		Host:            "https://" + listener.Addr().String(),
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: authority.CertPEM()},
		QPS:             -1, // no client-side rate limit
	}
	return listener, nil
}

// onStop registers a clean-up. Clean-ups run in reverse order, as deferred calls do.
func (s *Server) onStop(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// Stop cuts every connection, watches included, and discards the server's data.
func (s *Server) Stop() {
	s.stopOnce.Do(func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	})
}

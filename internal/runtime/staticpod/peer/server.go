package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	headerTimeout = 5 * time.Second
	// callsEndIn is how long a stopping server waits for the calls in progress.
	callsEndIn = time.Second
)

// Server answers the calls that were registered with Call.Handle and Download.Handle.
type Server struct {
	pkiDir string
	calls  *http.ServeMux
}

// NewServer returns a Server that uses the certificates in etcd's PKI directory. They need not exist yet.
func NewServer(pkiDir string) *Server {
	s := &Server{pkiDir: pkiDir, calls: http.NewServeMux()}
	s.calls.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "its agent does not know the call "+r.URL.Path+"; run the same version of etcdplan on every node", http.StatusNotFound)
	})
	return s
}

// Listen opens the port. The agent and the standby both listen at the same address, and the kernel gives each
// connection to one of them. So the port stays open while either runs.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		closed := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(closed, err)
	}}
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}

// Serve answers calls until ctx ends. It closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: s.calls, ReadHeaderTimeout: headerTimeout,
		// Anyone can open a connection, so a failed handshake must not fill the log. The client gets the cause.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	server.SetKeepAlivesEnabled(false)
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return serverTLS(s.pkiDir) }}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(tls.NewListener(listener, config)) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), callsEndIn)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends the calls that remain
	_ = server.Close()
	<-failed
	return nil
}

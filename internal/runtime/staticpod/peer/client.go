package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	connectTimeout = 2 * time.Second
	// attempts covers a process that exits while it has the connection. The next connection reaches the other
	// process on that node.
	attempts = 3
)

// Client calls other nodes. It keeps no connection, so it needs no closing, and it is safe for concurrent use.
type Client struct {
	// PKIDir is etcd's PKI directory on this node.
	PKIDir string
	// Port is the port of the agents, which is the same on every node.
	Port uint16
}

// post sends a request to the node at an address, and returns the body of a successful answer.
func (c Client) post(ctx context.Context, address, name string, request any) (io.ReadCloser, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	config, err := clientTLS(c.PKIDir)
	if err != nil {
		return nil, err
	}
	// The keep-alive probes end a call to a node that has lost its power.
	dialer := tls.Dialer{Config: config, NetDialer: &net.Dialer{
		Timeout: connectTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5},
	}}
	transport := &http.Transport{DialTLSContext: dialer.DialContext, DisableKeepAlives: true, DisableCompression: true}
	target := url.URL{Scheme: "https", Host: net.JoinHostPort(address, strconv.Itoa(int(c.Port))), Path: "/" + name}

	for attempt := 1; ; attempt++ {
		sent, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		switch response, err := transport.RoundTrip(sent); {
		case err == nil && response.StatusCode == http.StatusOK:
			return response.Body, nil
		case err == nil:
			message, _ := io.ReadAll(io.LimitReader(response.Body, largestMessage)) // a part of the message is still of use
			_ = response.Body.Close()
			return nil, &Refusal{Message: strings.TrimSpace(string(message))}
		case attempt == attempts || !wasDropped(err):
			return nil, unreachable(err)
		}
	}
}

func wasDropped(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func unreachable(cause error) error { return fmt.Errorf("%w (%w)", ErrUnreachable, cause) }

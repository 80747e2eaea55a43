// Package podio reaches into a pod through the API server, as kubectl exec and kubectl port-forward do. Neither
// writes to the Kubernetes API, so both work while its etcd rejects writes.
package podio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

const loopback = "127.0.0.1"

// request returns a request for a pod's subresource, and a configuration with no timeout, which would end a stream.
func request(config *rest.Config, pod types.NamespacedName, subresource string) (*rest.Request, *rest.Config, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	return core.RESTClient().Post().Resource("pods").Namespace(pod.Namespace).Name(pod.Name).SubResource(subresource), config, nil
}

// needsSPDY reports whether the API server, or a proxy before it, takes no WebSocket.
func needsSPDY(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// Exec runs a command in a container, and returns its standard output. Its error includes the standard error.
func Exec(ctx context.Context, config *rest.Config, pod types.NamespacedName, container string, command []string) ([]byte, error) {
	exec, config, err := request(config, pod, "exec")
	if err != nil {
		return nil, err
	}
	url := exec.VersionedParams(&corev1.PodExecOptions{Container: container, Command: command, Stdout: true, Stderr: true}, scheme.ParameterCodec).URL()
	overWebSocket, webSocketErr := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	overSPDY, spdyErr := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	executor, err := remotecommand.NewFallbackExecutor(overWebSocket, overSPDY, needsSPDY)
	if err := cmp.Or(webSocketErr, spdyErr, err); err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	switch err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); {
	case err == nil:
		return stdout.Bytes(), nil
	case ctx.Err() == nil && stderr.Len() > 0:
		return nil, fmt.Errorf("%s (%w)", strings.TrimSpace(stderr.String()), err)
	default:
		return nil, err
	}
}

// Forward forwards a port on the loopback address to a pod's port until ctx ends. It returns the local address.
func Forward(ctx context.Context, config *rest.Config, pod types.NamespacedName, port string) (string, error) {
	forward, config, err := request(config, pod, "portforward")
	if err != nil {
		return "", err
	}
	overWebSocket, webSocketErr := portforward.NewSPDYOverWebsocketDialerForStreaming(forward.URL(), config)
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err := cmp.Or(webSocketErr, err); err != nil {
		return "", err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, forward.URL())
	dialer, ready := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, needsSPDY), make(chan struct{})
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer, []string{loopback}, []string{"0:" + port}, ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}

	ended := make(chan error, 1)
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return "", cmp.Or(err, errors.New("the API server ended the connection"))
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(loopback, strconv.Itoa(int(ports[0].Local))), nil
}

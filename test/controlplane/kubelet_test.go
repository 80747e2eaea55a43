package controlplane

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/etcdplan/etcdplan/test/must"
)

// serveKubelet answers the API server's requests to run a command in the agent's pod, and to forward a port of the node.
// It returns its own port, at the node's address.
func (n *node) serveKubelet() int32 {
	server := &httptest.Server{Listener: must.Have(net.Listen("tcp", n.Address+":0"))(n.t), Config: &http.Server{Handler: http.HandlerFunc(n.stream)}}
	server.StartTLS()
	n.t.Cleanup(server.Close)
	return int32(server.Listener.Addr().(*net.TCPAddr).Port)
}

func (n *node) stream(response http.ResponseWriter, request *http.Request) {
	if _, err := httpstream.Handshake(request, response, []string{"v4.channel.k8s.io", "portforward.k8s.io"}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, 16)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(response, request, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() { <-replied; opened <- stream }()
		return nil
	})
	if conn == nil {
		return
	}
	defer func() { _ = conn.Close() }()

	for streams := map[string]httpstream.Stream{}; ; {
		select {
		case <-conn.CloseChan():
			return
		case stream := <-opened:
			kind := stream.Headers().Get(corev1.StreamType)
			switch streams[kind] = stream; {
			case kind == corev1.StreamTypeData:
				go n.forward(stream)
			case !strings.HasPrefix(request.URL.Path, "/exec/"):
				_ = stream.Close() // a forwarded port has no error to tell
			case len(streams) == 3:
				n.exec(request.URL.Query()["command"], streams)
			}
		}
	}
}

func (n *node) forward(stream httpstream.Stream) {
	defer func() { _ = stream.Close() }()
	conn, err := net.Dial("tcp", net.JoinHostPort(n.Address, stream.Headers().Get(corev1.PortHeader)))
	if err != nil {
		return
	}
	go func() { _, _ = io.Copy(conn, stream); _ = conn.Close() }()
	_, _ = io.Copy(stream, conn) // either end may close first
}

func (n *node) exec(command []string, streams map[string]httpstream.Stream) {
	program, _ := os.Executable() // running it reports the error
	cmd := exec.Command(program, command[1:]...)
	cmd.Env = []string{asAgent + "=1", "NODE_NAME=" + n.Node, "NODE_IP=" + n.Address, "POD_NAME=agent"}
	cmd.Stdout, cmd.Stderr = streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStderr]
	status := metav1.Status{Status: metav1.StatusSuccess}
	if err := cmd.Run(); err != nil {
		status = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	}
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(status) // the command reports a broken stream
	for _, stream := range streams {
		_ = stream.Close()
	}
}

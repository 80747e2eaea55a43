package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	etcdServersFlag = "etcd-servers"
	// apiServerTimeout outlasts the 2 s that the API server's own check gives etcd.
	apiServerTimeout = 3 * time.Second
	// outageFrom is how long an API server must be unready to count as an outage. It is longer than an election or
	// one slow probe, for which no load balancer drops a server.
	outageFrom = 5 * time.Second
)

// newAPIServerClient returns a client that reaches an API server by IP address, even if the server's
// certificate does not list that address.
func newAPIServerClient(config *rest.Config) (*http.Client, error) {
	return rest.HTTPClientFor(&rest.Config{
		BearerToken: config.BearerToken, BearerTokenFile: config.BearerTokenFile, Timeout: apiServerTimeout,
		TLSClientConfig: rest.TLSClientConfig{CAFile: config.CAFile, CAData: config.CAData, ServerName: "kubernetes"},
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
	})
}

// apiServerURL returns the URL of the node's API server. It never assumes loopback, since an API server may be
// bound to one address alone.
func (a *agent) apiServerURL(server *staticPod) string {
	address := a.Address
	for _, flag := range []string{"advertise-address", "bind-address"} {
		if ip := net.ParseIP(server.Flags[flag]); ip != nil && !ip.IsUnspecified() {
			address = ip.String()
		}
	}
	return manifest.DefaultURL(address, cmp.Or(server.Flags["secure-port"], "6443"))
}

// serves returns an error unless an API server is ready and can read an object from etcd. A standby has no
// token, so it checks only readiness, and also accepts 401 and 403. notAfter is when the server's certificate
// expires.
func (a *agent) serves(ctx context.Context, server string) (notAfter time.Time, err error) {
	if a.link == nil {
		return a.get(ctx, server+"/readyz", http.StatusUnauthorized, http.StatusForbidden)
	}
	if notAfter, err = a.get(ctx, server+"/readyz"); err == nil {
		_, err = a.get(ctx, fmt.Sprintf("%s/api/v1/namespaces/%s/pods/%s", server, a.Namespace, a.Pod), http.StatusNotFound)
	}
	return notAfter, err
}

// probeAPIServer records whether the node's API server is ready, and when an outage ends. The restart of the
// next API server waits from that time, so that load balancers can catch up.
func (a *agent) probeAPIServer(ctx context.Context, server *staticPod) {
	notAfter, err := a.serves(ctx, a.apiServerURL(server))
	if a.last.apiServerReady, a.last.apiServerFault = err == nil, err; !notAfter.IsZero() {
		a.last.apiServerNotAfter = notAfter
	}
	switch down := &a.last.apiServerDownSince; {
	case !a.last.apiServerReady && down.IsZero():
		*down = time.Now()
	case a.last.apiServerReady && !down.IsZero():
		if time.Since(*down) >= outageFrom {
			a.journal.APIServerReturnedAt = time.Now().Truncate(time.Second)
		}
		*down = time.Time{}
	}
}

// noteMissedOutage records an outage if a restarted agent finds that the API server has just started too, as
// after a reboot.
func (a *agent) noteMissedOutage() {
	log := a.runOf(a.readManifests().apiServer).log
	if log == "" || a.journal.saved == nil {
		return
	}
	// The directory changes when a container starts.
	if dir, err := os.Stat(filepath.Dir(log)); err == nil && time.Since(dir.ModTime()) < time.Minute {
		a.noteAPIServerOutage()
	}
}

// noteAPIServerOutage records an outage, even if the agent has not observed it for outageFrom.
func (a *agent) noteAPIServerOutage() {
	a.last.apiServerReady, a.last.apiServerDownSince = false, time.Now().Add(-outageFrom)
}

// get sends a GET request, and returns an error unless the status code is 200 or is in others.
func (a *agent) get(ctx context.Context, target string, others ...int) (notAfter time.Time, err error) {
	if a.api == nil {
		return notAfter, errors.New("the agent has no client for the API server")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return notAfter, err
	}
	response, err := a.api.Do(request)
	if refused, is := errors.AsType[*tls.CertificateVerificationError](err); is && len(refused.UnverifiedCertificates) > 0 {
		notAfter = refused.UnverifiedCertificates[0].NotAfter
	}
	if err != nil {
		return notAfter, err
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body) // the body only adds detail to the status code
	if response.TLS != nil {
		notAfter = response.TLS.PeerCertificates[0].NotAfter
	}
	if response.StatusCode == http.StatusOK || slices.Contains(others, response.StatusCode) {
		return notAfter, nil
	}
	failed := slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool { return !strings.HasPrefix(line, "[-]") })
	return notAfter, errors.New(strings.Join(slices.Insert(failed, 0, request.URL.Path+" answers "+response.Status), "; "))
}

// whyNoAPIServer says why the API server is not ready. The last log line counts as the cause only once the
// server has exited.
func (a *agent) whyNoAPIServer(observed *observation) string {
	if message := observed.apiServerRun.terminationMessage(); message != "" && errors.Is(a.last.apiServerFault, syscall.ECONNREFUSED) {
		return message
	}
	if a.last.apiServerFault == nil {
		return "the agent has not probed the API server yet"
	}
	return a.last.apiServerFault.Error()
}

// apiServerNotAfter returns the first expiry of the API server's serving certificate and its client
// certificate for etcd. The client certificate usually lies beside the Kubernetes CA's key, which the agent
// cannot read. But kubeadm issues and renews both together, so the serving certificate stands for both.
func (a *agent) apiServerNotAfter(server *staticPod) *metav1.Time {
	first := a.last.apiServerNotAfter
	if client, err := pki.LoadCertificate(server.Flags["etcd-certfile"]); err == nil && (first.IsZero() || client.NotAfter.Before(first)) {
		first = client.NotAfter
	}
	if first.IsZero() {
		return nil
	}
	return new(metav1.NewTime(first))
}

func (a *agent) apiServerStatus(observed *observation) *v1.APIServerStatus {
	if observed.apiServer == nil {
		return nil
	}
	status := &v1.APIServerStatus{URL: a.apiServerURL(observed.apiServer), Ready: observed.apiServerReady, CertificateNotAfter: a.apiServerNotAfter(observed.apiServer)}
	status.TrustedCAs = a.apiServerTrusts(observed)
	if returnedAt := a.journal.APIServerReturnedAt; !returnedAt.IsZero() {
		status.ReturnedAt = new(metav1.NewTime(returnedAt))
	}
	for endpoint := range strings.SplitSeq(observed.apiServer.Flags[etcdServersFlag], ",") {
		if loopbackAddress(endpoint).IsValid() {
			endpoint = observed.clientURL
		}
		status.Endpoints = append(status.Endpoints, endpoint)
	}
	slices.Sort(status.Endpoints)
	status.Endpoints = slices.Compact(status.Endpoints)
	return status
}

func (a *agent) otherAPIServersReady(ctx context.Context, in *v1.Instruction) error {
	for _, server := range in.OtherAPIServers {
		if _, err := a.serves(ctx, server); err != nil {
			return fmt.Errorf("just before the stop, the API server at %s was not ready: %w", server, err)
		}
	}
	return nil
}

func (a *agent) restartAPIServer(ctx context.Context, observed *observation, in *v1.Instruction) error {
	current := observed.apiServer
	flags := with(current.Flags, etcdServersFlag, strings.Join(in.Endpoints, ","))
	var content []byte
	var trust *trustChange
	var err error
	switch {
	case in.TrustedCAs != nil:
		if trust, err = a.changeOfTrust(*in.TrustedCAs); err != nil {
			return err
		} else if trust != nil && observed.etcd != nil {
			return errors.New("the node's member reads the same ca.crt, and must restart with these CAs first")
		}
		if content, err = unpinned(current, manifest.APIServer); err == nil {
			content, err = manifest.Renew(content, manifest.APIServer, time.Now().UTC().Format(time.RFC3339Nano))
		}
	case flags[etcdServersFlag] == current.Flags[etcdServersFlag]:
		return nil
	default:
		content, err = manifest.Edit(current.Content, manifest.APIServer, current.Container.Image, flags)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", current.File, err)
	}
	if err := a.awaitStandby(); err != nil {
		return err
	}
	if err := a.otherAPIServersReady(ctx, in); err != nil {
		return err
	}
	return a.begin(observed, &step{
		replacement: replacement{From: manifestFile{File: current.File, Content: current.Content}, To: manifestFile{File: current.File, Content: content}},
		Instruction: *in, Program: manifest.APIServer, Trust: trust, OldPod: observed.apiServerRun.pod, AwaitAPIServer: true,
	})
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const (
	// diagnoseAfter is how long a read may take before the command checks the API server's readiness.
	diagnoseAfter = 2 * time.Second
	// readinessTimeout limits the readiness request. It is longer than the 2 s that the API server gives etcd in that
	// check.
	readinessTimeout = 3 * time.Second
)

// outage is the error for an API server that currently serves no client. It names the likely cause.
type outage string

func (o outage) Error() string { return string(o) }

// symptom returns the message without the advice to run doctor.
func (o outage) symptom() string { return strings.Replace(string(o), ". "+etcdAdvice, "", 1) }

const etcdAdvice = "Run 'etcdplan doctor' as root on a control-plane node, which says what is wrong with etcd, and whether you need 'etcdplan recover'"

var failedCheck = regexp.MustCompile(`\[-\](\S+)`)

func lostEtcd(symptom string) outage {
	return outage(symptom + ". The likely cause is that etcd has lost its quorum. " + etcdAdvice)
}

// failFast runs a read, and cancels it as soon as the API server turns out to be unable to answer. An API server that
// has lost its etcd would otherwise hold the request open. An API server that is slow but ready gets the whole
// request timeout.
func (c *cluster) failFast(ctx context.Context, read func(context.Context) error) error {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// The timer starts with the connection, because a credential plugin may first wait for the user.
	startChecks := sync.OnceFunc(func() {
		if !c.given("request-timeout") {
			go c.cancelOnOutage(reading, stop)
		}
	})
	err := read(httptrace.WithClientTrace(reading, &httptrace.ClientTrace{GetConn: func(string) { startChecks() }}))

	_, rejected := errors.AsType[*apierrors.StatusError](err)
	_, unanswered := errors.AsType[*url.Error](err)
	switch {
	case err == nil || ctx.Err() != nil || apierrors.IsNotFound(err):
		return err
	case reading.Err() != nil:
		return context.Cause(reading)
	case !rejected && !unanswered && !isNoResponse(err):
		return err
	}
	if found := c.diagnose(ctx); found != nil && rejected {
		return fmt.Errorf("%w (%w)", found, err)
	} else if found != nil {
		return found
	}
	if isNoResponse(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || strings.Contains(err.Error(), "etcdserver: ") {
		return lostEtcd("the API server could not read from etcd in time (" + err.Error() + ")")
	}
	return err
}

// cancelOnOutage checks the API server's readiness until ctx ends, and calls stop if it finds an outage.
func (c *cluster) cancelOnOutage(ctx context.Context, stop context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(diagnoseAfter):
			if found := c.diagnose(ctx); found != nil {
				stop(found)
			}
		}
	}
}

// diagnose returns an outage if the API server's readiness shows one, and otherwise nil.
func (c *cluster) diagnose(ctx context.Context) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	code, page, err := readiness(ctx, config)
	dial, isDial := errors.AsType[*net.OpError](err)
	_, isLookup := errors.AsType[*net.DNSError](err)
	const silent = "the API server does not answer at %s (%s)"
	switch {
	case isLookup:
		return nil
	case isDial && dial.Op == "dial" && !dial.Timeout():
		return outage(fmt.Sprintf(silent+". Check that this is the cluster that you mean, with 'kubectl config view --minify'. "+
			"If it is, the API server has stopped, as it does once etcd has lost its quorum. %s", config.Host, dial.Err, etcdAdvice))
	case isNoResponse(err):
		return lostEtcd(fmt.Sprintf(silent, config.Host, "timed out or cut off")) + ". If the cluster is healthy, check the network, or wait longer with --request-timeout"
	case strings.Contains(page, "[-]etcd"):
		return lostEtcd("the API server does not answer, because it cannot read from etcd")
	case failedCheck.MatchString(page):
		return outage(fmt.Sprintf("the API server is not ready: its check %s fails. If it is starting, use 'etcdplan status --watch'. "+
			"Otherwise read its log", failedCheck.FindStringSubmatch(page)[1]))
	case code >= http.StatusInternalServerError:
		return lostEtcd(fmt.Sprintf(silent, config.Host, http.StatusText(code)))
	default:
		return nil
	}
}

// readiness reads /readyz. It uses a plain HTTP client, because a Kubernetes client would retry and truncate the
// page.
func readiness(ctx context.Context, config *rest.Config) (code int, page string, err error) {
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	config.Timeout = 0
	web, err := rest.HTTPClientFor(config)
	if err != nil {
		return 0, "", err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return 0, "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("readyz").String(), nil)
	if err != nil {
		return 0, "", err
	}
	response, err := web.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<16))
	return response.StatusCode, string(body), err
}

// isNoResponse reports whether a request timed out or was cut off. HTTP/2's errors have no exported type, so it matches
// their text.
func isNoResponse(err error) bool {
	return err != nil && (utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) || strings.Contains(err.Error(), "stream error: "))
}

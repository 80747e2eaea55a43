package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

const (
	// staleAfter is the age at which a report is stale. The controller confirms each report every 10 s, so it has missed
	// two confirmations.
	staleAfter = 30 * time.Second
	// leaseStaleAfter is how long the Lease may go without a renewal. It covers two missed renewals, and the 7 s that an
	// orderly change of leader may take.
	leaseStaleAfter = 10 * time.Second
	// renewalWait is how long to wait for the next renewal. A working controller renews its Lease every 3 s.
	renewalWait = 5 * time.Second
	// maxClockSkew is how far a renewal may be ahead of the API server's clock, and still be trusted.
	maxClockSkew = 5 * time.Second
)

// controllerMonitor finds out from the controller's Lease whether a plan's status is up to date. The status cannot
// show that, because a cluster that matches its plan causes no writes. This machine's clock may be wrong, so it is
// used only to measure intervals.
type controllerMonitor struct {
	api       kubernetes.Interface
	namespace string
	// served is the API server's time in its latest response.
	served atomic.Pointer[time.Time]

	// renewal is the renewal time in the Lease, which was last read at readAt. renewedAt is the local time at which that
	// renewal was observed to happen, or zero if it was not observed.
	renewal, readAt, renewedAt time.Time
}

// freshness says whether a plan's status can be trusted.
type freshness struct {
	// age is nil if it is unknown.
	age *time.Duration
	// stale says why the status is stale, and what to do. It is empty if the status can be trusted.
	stale string
	// mayClear means that the next renewal could change the verdict.
	mayClear bool
	// newLeader means that the status is stale only because a leader that has just begun has not come to the plan.
	newLeader bool
	// leader is the name of the controller's leading pod. It is empty in a rehearsal.
	leader string
}

func (c *cluster) monitor(namespace string) (*controllerMonitor, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	m := &controllerMonitor{namespace: namespace}
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, &m.served} })
	m.api, err = kubernetes.NewForConfig(config)
	return m, err
}

// dateReader records the Date header of each response.
type dateReader struct {
	next http.RoundTripper
	date *atomic.Pointer[time.Time]
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		date, _ := http.ParseTime(response.Header.Get("Date")) // without the header, only an observed renewal gives the time
		d.date.Store(&date)
	}
	return response, err
}

// judge says whether a plan's status is up to date. One judge serves any number of plans, with no further request.
type judge func(*v1.EtcdLifecyclePlan) freshness

func allStale(format string, args ...any) judge {
	return func(*v1.EtcdLifecyclePlan) freshness { return freshness{stale: fmt.Sprintf(format, args...)} }
}

// checkFreshness works out whether the plan's status is up to date. It returns an error only if the API server has
// failed.
func (m *controllerMonitor) checkFreshness(ctx context.Context, plan *v1.EtcdLifecyclePlan) (freshness, error) {
	verdictOn, err := m.readJudge(ctx)
	if err != nil {
		return freshness{}, err
	}
	return verdictOn(plan), nil
}

// readJudge reads the controller's Lease.
func (m *controllerMonitor) readJudge(ctx context.Context) (judge, error) {
	lease, err := m.api.CoordinationV1().Leases(m.namespace).Get(ctx, metrics.Lease, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return m.readRehearsalJudge(ctx)
	case apierrors.IsForbidden(err):
		return allStale("You may not read the Lease %s/%s, which shows whether the controller runs; "+
			"ask for the Role etcdplan-status in that namespace",
			m.namespace, metrics.Lease), nil
	case err != nil:
		return nil, fmt.Errorf("reading the controller's Lease: %w", err)
	}
	now, known := m.now(lease)
	confirmations := metrics.ConfirmationsIn(lease)
	return func(plan *v1.EtcdLifecyclePlan) freshness {
		return m.judgeByLease(lease, now, known, plan, confirmations.Of(plan.UID))
	}, nil
}

// judgeByLease needs the time on the controller's clock, and whether that time is known.
func (m *controllerMonitor) judgeByLease(lease *coordinationv1.Lease, now time.Time, known bool, plan *v1.EtcdLifecyclePlan, confirmed time.Time) freshness {
	verdict := freshness{leader: metrics.Holder(lease), mayClear: true}
	if len(plan.Status.Conditions) == 0 && confirmed.IsZero() {
		confirmed = plan.CreationTimestamp.Time
	}
	if known && !confirmed.IsZero() {
		verdict.age = new(max(now.Sub(confirmed), 0))
	}
	// A confirmation has whole seconds. A leader that gives the Lease up sets this time too.
	acquired := cmp.Or(lease.Spec.AcquireTime, &metav1.MicroTime{}).Truncate(time.Second)
	inherited := verdict.leader != "" && confirmed.Before(acquired)

	switch {
	case !known || now.Sub(m.renewal) > leaseStaleAfter:
		verdict.stale = fmt.Sprintf("The controller is not renewing its Lease: its pods are down, or etcd rejects writes, as during a NOSPACE alarm. "+
			"Run 'kubectl -n %s get pods -o wide'", m.namespace)
	case inherited && now.Sub(acquired) <= staleAfter:
		verdict.newLeader = true
		verdict.stale = fmt.Sprintf("The controller pod %s has just become the leader, and has not confirmed the report yet. Try again in a few seconds", verdict.leader)
	case verdict.age != nil && *verdict.age <= staleAfter:
	case verdict.leader == "":
		verdict.stale = fmt.Sprintf("No controller pod is the leader. Run 'kubectl -n %s get pods -o wide'", m.namespace)
	default:
		verdict.stale = fmt.Sprintf("The controller runs, but does not finish reconciling this plan. Run 'kubectl -n %s logs %s'", m.namespace, verdict.leader)
	}
	return verdict
}

// now estimates the time on the controller's clock. Until it has observed a renewal, it uses the API server's clock.
func (m *controllerMonitor) now(lease *coordinationv1.Lease) (now time.Time, known bool) {
	renewal := cmp.Or(lease.Spec.RenewTime, &metav1.MicroTime{}).Time
	switch {
	case renewal.Equal(m.renewal):
	case renewal.After(m.renewal) && time.Since(m.readAt) < renewalWait:
		m.renewedAt = time.Now()
	default:
		// The renewal may be old: from before the first read, from during an outage, or from a restored snapshot.
		m.renewedAt = time.Time{}
	}
	if m.renewal, m.readAt = renewal, time.Now(); !m.renewedAt.IsZero() {
		return renewal.Add(time.Since(m.renewedAt)), true
	}
	served := *m.served.Load()
	return served, renewal.Before(served.Add(maxClockSkew))
}

// readRehearsalJudge reads the reports' ages from the metrics of a rehearsal, whose controller has no Lease.
func (m *controllerMonitor) readRehearsalJudge(ctx context.Context) (judge, error) {
	page, err := m.metricsPage(ctx, "")
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return allStale("The controller has no Lease in the namespace %[1]s. "+
			"Run 'kubectl -n %[1]s get pods -o wide', and install etcdplan if it has no pods there",
			m.namespace), nil
	case err != nil:
		return nil, fmt.Errorf("reading the rehearsal's metrics: %w", err)
	}
	return func(plan *v1.EtcdLifecyclePlan) freshness {
		readings, err := metrics.Read(bytes.NewReader(page), client.ObjectKeyFromObject(plan))
		switch {
		case err != nil:
			return freshness{stale: "The rehearsal's metrics cannot be read: " + err.Error()}
		case readings.ReportAge == nil || *readings.ReportAge > staleAfter:
			return freshness{age: readings.ReportAge, mayClear: true, stale: "The controller does not finish reconciling this plan; see the rehearsal's output"}
		default:
			return freshness{age: readings.ReportAge}
		}
	}, nil
}

// readings reads the plan's metrics from a controller pod. If pod is empty, it reads a rehearsal's metrics.
func (m *controllerMonitor) readings(ctx context.Context, pod string, plan *v1.EtcdLifecyclePlan) (metrics.Readings, error) {
	page, err := m.metricsPage(ctx, pod)
	if err != nil {
		return metrics.Readings{}, err
	}
	return metrics.Read(bytes.NewReader(page), client.ObjectKeyFromObject(plan))
}

func (m *controllerMonitor) metricsPage(ctx context.Context, pod string) ([]byte, error) {
	var request rest.ResponseWrapper = m.api.CoreV1().RESTClient().Get().AbsPath(metrics.RehearsalPath)
	if pod != "" {
		request = m.api.CoreV1().Pods(m.namespace).ProxyGet("", pod, "8080", "metrics", nil)
	}
	return request.DoRaw(ctx)
}

// withAlarms makes a control plane's report stale if an agent reports an alarm. The Lease looks fresh for a while
// after an alarm, and the controller can no longer write that the plan is not Ready.
func (m *controllerMonitor) withAlarms(ctx context.Context, plan *v1.EtcdLifecyclePlan, verdict freshness) freshness {
	if verdict.stale == "" && plan.Spec.StaticPods != nil {
		if alarms := m.raisedAlarms(ctx); alarms != "" {
			verdict.stale, verdict.mayClear = "etcd has raised "+alarms+", so the controller cannot update the report", false
		}
	}
	return verdict
}

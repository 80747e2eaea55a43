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
	// staleAfter is two missed looks: the manager confirms each report every 10 s.
	staleAfter = 30 * time.Second
	// silentAfter is four missed renewals of the Lease, and outlasts an orderly change of leader.
	silentAfter = 15 * time.Second
	// renewalTakes is how long a manager that works may need to show it: it renews every 3 s.
	renewalTakes = 5 * time.Second
	// aheadAtMost is how far in the API server's future a renewal may be, and still be believed.
	aheadAtMost = 5 * time.Second
)

// managers finds out from the Lease whether a plan's status is being kept true. The status cannot
// say so itself, since a converged plan causes no writes. This machine's clock only measures intervals.
type managers struct {
	api       kubernetes.Interface
	namespace string
	// served is the API server's time in its latest answer.
	served atomic.Pointer[time.Time]

	// renewal is the Lease's latest, as of readAt. renewedAt is when it was seen to happen, or zero.
	renewal, readAt, renewedAt time.Time
}

// freshness is a verdict on a plan's status.
type freshness struct {
	// age is nil if it is unknown.
	age *time.Duration
	// stale says why, and what to do. It is empty for a status that can be trusted.
	stale string
	// mayClear means that the next renewal could change the verdict.
	mayClear bool
	// leader is a pod. It is empty in a rehearsal.
	leader string
}

func (c *cluster) managers(namespace string) (*managers, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	m := &managers{namespace: namespace}
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, &m.served} })
	m.api, err = kubernetes.NewForConfig(config)
	return m, err
}

type dateReader struct {
	next http.RoundTripper
	date *atomic.Pointer[time.Time]
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		date, _ := http.ParseTime(response.Header.Get("Date")) // without one, only a renewal that is seen counts
		d.date.Store(&date)
	}
	return response, err
}

// judge returns an error only if the API server has failed.
func (m *managers) judge(ctx context.Context, plan *v1.EtcdLifecyclePlan) (freshness, error) {
	lease, err := m.api.CoordinationV1().Leases(m.namespace).Get(ctx, metrics.Lease, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return m.judgeRehearsal(ctx, plan)
	case apierrors.IsForbidden(err):
		return freshness{stale: fmt.Sprintf("You may not read the Lease %s/%s, which shows whether the controller runs; "+
			"ask for the Role etcdplan-status in that namespace",
			m.namespace, metrics.Lease)}, nil
	case err != nil:
		return freshness{}, fmt.Errorf("reading the controller's Lease: %w", err)
	}

	verdict := freshness{leader: metrics.Holder(lease), mayClear: true}
	now, known := m.now(lease)
	confirmed := metrics.ConfirmedAt(lease, plan.UID)
	if len(plan.Status.Conditions) == 0 && confirmed.IsZero() {
		confirmed = plan.CreationTimestamp.Time
	}
	if known && !confirmed.IsZero() {
		verdict.age = new(max(now.Sub(confirmed), 0))
	}

	switch {
	case !known || now.Sub(m.renewal) > silentAfter:
		verdict.stale = fmt.Sprintf("The controller is not renewing its Lease: its pods are down, or etcd rejects writes, as during a NOSPACE alarm. "+
			"Run 'kubectl -n %s get pods -o wide'", m.namespace)
	case verdict.age != nil && *verdict.age <= staleAfter:
	case verdict.leader == "":
		verdict.stale = fmt.Sprintf("No controller pod is the leader. Run 'kubectl -n %s get pods -o wide'", m.namespace)
	default:
		verdict.stale = fmt.Sprintf("The controller runs, but does not finish reconciling this plan. Run 'kubectl -n %s logs %s'", m.namespace, verdict.leader)
	}
	return verdict, nil
}

// now is the time on the managers' clock. The API server's stands in for it until a renewal has been seen.
func (m *managers) now(lease *coordinationv1.Lease) (now time.Time, known bool) {
	renewal := cmp.Or(lease.Spec.RenewTime, &metav1.MicroTime{}).Time
	switch {
	case renewal.Equal(m.renewal):
	case renewal.After(m.renewal) && time.Since(m.readAt) < renewalTakes:
		m.renewedAt = time.Now()
	default:
		// It may have happened long ago: before the first look, in an outage, or before a restore's snapshot.
		m.renewedAt = time.Time{}
	}
	if m.renewal, m.readAt = renewal, time.Now(); !m.renewedAt.IsZero() {
		return renewal.Add(time.Since(m.renewedAt)), true
	}
	served := *m.served.Load()
	return served, renewal.Before(served.Add(aheadAtMost))
}

// judgeRehearsal asks a rehearsal's controller, which has no Lease.
func (m *managers) judgeRehearsal(ctx context.Context, plan *v1.EtcdLifecyclePlan) (freshness, error) {
	readings, err := m.readings(ctx, "", plan)
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return freshness{stale: fmt.Sprintf("The controller has no Lease in the namespace %[1]s. "+
			"Run 'kubectl -n %[1]s get pods -o wide', and install etcdplan if it has no pods there",
			m.namespace)}, nil
	case err != nil:
		return freshness{}, fmt.Errorf("reading the rehearsal's metrics: %w", err)
	case readings.ReportAge == nil || *readings.ReportAge > staleAfter:
		return freshness{age: readings.ReportAge, mayClear: true, stale: "The controller does not finish reconciling this plan; see the rehearsal's output"}, nil
	default:
		return freshness{age: readings.ReportAge}, nil
	}
}

// readings asks the manager in that pod, or else a rehearsal.
func (m *managers) readings(ctx context.Context, pod string, plan *v1.EtcdLifecyclePlan) (metrics.Readings, error) {
	var request rest.ResponseWrapper = m.api.CoreV1().RESTClient().Get().AbsPath(metrics.RehearsalPath)
	if pod != "" {
		request = m.api.CoreV1().Pods(m.namespace).ProxyGet("", pod, "8080", "metrics", nil)
	}
	page, err := request.DoRaw(ctx)
	if err != nil {
		return metrics.Readings{}, err
	}
	return metrics.Read(bytes.NewReader(page), client.ObjectKeyFromObject(plan))
}

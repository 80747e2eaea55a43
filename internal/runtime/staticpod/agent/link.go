package agent

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	// relinkAfter is the pause before reconnecting. It is constant, since an informer's back-off would outlast the
	// outage that caused it.
	relinkAfter = time.Second
	// rereadEvery is how often the EtcdMember is read without an event. This exposes a watch that is stuck on an
	// API server without etcd.
	rereadEvery = 5 * time.Second
	// heartbeatEvery is well within the time for which the controller trusts a report.
	heartbeatEvery = 15 * time.Second
	// staleAfter is how long the agent stays ready without a sync. It outlasts the restart of a single-node
	// control plane.
	staleAfter = 2 * time.Minute
)

// Link carries the node's EtcdMember to and from the API server. The agent never waits for it.
type Link struct {
	options   Options
	config    *rest.Config
	client    client.WithWatch
	authority []byte

	ownPod       atomic.Pointer[corev1.Pod]
	latestSpec   atomic.Pointer[v1.EtcdMemberSpec]
	latestStatus atomic.Pointer[v1.EtcdMemberStatus]
	syncedAt     atomic.Pointer[time.Time]

	specChanged, statusChanged chan struct{}
}

// NewLink returns a Link. The API server does not need to be up.
func NewLink(config *rest.Config, options Options) (*Link, error) {
	link := &Link{options: options, config: config, authority: config.CAData, specChanged: make(chan struct{}, 1), statusChanged: make(chan struct{}, 1)}
	var err error
	if config.CAFile != "" {
		if link.authority, err = os.ReadFile(config.CAFile); err != nil {
			return nil, err
		}
	}
	link.client, err = client.NewWithWatch(kube.Redialing(config), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-agent"})
	return link, err
}

// Ready returns an error unless the EtcdMember's status is recent enough to be trusted.
func (l *Link) Ready(*http.Request) error {
	if at := l.syncedAt.Load(); at == nil || time.Since(*at) > staleAfter {
		return errors.New("the agent has not reported")
	}
	return nil
}

// Run keeps the EtcdMember in sync until ctx ends.
func (l *Link) Run(ctx context.Context) {
	for lastError := ""; ctx.Err() == nil; {
		if err := l.follow(ctx); err != nil && err.Error() != lastError && ctx.Err() == nil {
			lastError = err.Error()
			l.options.Log.Error(err, "cannot read or report the EtcdMember; going on without the API server")
		}
		select {
		case <-ctx.Done():
		case <-time.After(relinkAfter):
		}
	}
}

func (l *Link) follow(ctx context.Context) error {
	if l.ownPod.Load() == nil {
		pod := &corev1.Pod{}
		if err := l.client.Get(ctx, client.ObjectKey{Namespace: l.options.Namespace, Name: l.options.Pod}, pod); err != nil {
			return err
		}
		l.ownPod.Store(pod)
	}
	watcher, err := l.client.Watch(ctx, &v1.EtcdMemberList{}, client.InNamespace(l.options.Namespace), client.MatchingFields{"metadata.name": l.options.Node})
	if err != nil {
		return err
	}
	defer watcher.Stop()

	for {
		if err := l.sync(ctx); err != nil {
			return err
		}
		select {
		case _, open := <-watcher.ResultChan():
			if !open {
				return nil
			}
		case <-l.statusChanged:
		case <-time.After(rereadEvery):
		}
	}
}

// sync reads the spec and reports the status. It reads from the API server, not from a watch event, so that no
// event can bring an old spec back.
func (l *Link) sync(ctx context.Context) error {
	member := &v1.EtcdMember{}
	err := l.client.Get(ctx, client.ObjectKey{Namespace: l.options.Namespace, Name: l.options.Node}, member)
	spec := member.Spec.DeepCopy()
	if apierrors.IsNotFound(err) {
		spec = nil
	} else if err != nil {
		return err
	}
	if earlier := l.latestSpec.Swap(spec); !equality.Semantic.DeepEqual(earlier, spec) {
		signal(l.specChanged)
	}

	status := l.latestStatus.Load()
	if status == nil {
		return nil
	}
	// A kubelet that has lost its API server cannot report that the agent is ready, so the agent sends heartbeats.
	cutOff := status.APIServer != nil && !status.APIServer.Ready
	due := cutOff && (member.Status.ReportedAt == nil || time.Since(member.Status.ReportedAt.Time) > heartbeatEvery)
	if member.Status.ReportedAt = nil; spec != nil && (due || !equality.Semantic.DeepEqual(member.Status, *status)) {
		stamped := *status
		stamped.ReportedAt = new(metav1.Now())
		if err := runner.Report(ctx, l.client, member, stamped); err != nil {
			return err
		}
	}
	l.syncedAt.Store(new(time.Now()))
	return nil
}

func (l *Link) spec() *v1.EtcdMemberSpec { return l.latestSpec.Load() }

func (l *Link) report(status v1.EtcdMemberStatus) {
	if earlier := l.latestStatus.Swap(status.DeepCopy()); earlier == nil || !equality.Semantic.DeepEqual(*earlier, status) {
		signal(l.statusChanged)
	}
}

// pod reads a pod in the agent's namespace.
func (l *Link) pod(ctx context.Context, name string) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	pod := &corev1.Pod{}
	return pod, l.client.Get(ctx, client.ObjectKey{Namespace: l.options.Namespace, Name: name}, pod)
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

package rehearsal

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Outcome is how a stage ended.
type Outcome string

// The outcomes.
const (
	Ready   Outcome = "Ready"
	Stalled Outcome = "Stalled"
	Timeout Outcome = "Timeout"
)

const reasonDeleted = "PlanDeleted"

// Stage is the report of one plan. Its JSON is an interface: keys are only ever added.
type Stage struct {
	Source  string  `json:"source"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`
	Seconds float64 `json:"seconds"`
	// Elections is the number of new raft terms, so it includes leadership transfers.
	Elections uint64    `json:"elections"`
	Steps     []v1.Step `json:"steps"`
	Members   []Member  `json:"members"`
	Writes    Writes    `json:"writes"`

	// stopped means that the plan stops the cluster. The stage that starts the cluster again reads the writes back.
	stopped bool
}

// Member is a member at the end of a stage.
type Member struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Version string `json:"version"`
	Learner bool   `json:"learner"`
}

// Passed reports whether the cluster matches the plan, accepts writes, and has lost no write.
func (s Stage) Passed() bool {
	return s.Outcome == Ready && s.Writes.Refusal == "" && (s.Writes.ReadBack || s.stopped) && s.Writes.Lost == 0
}

// Play applies a plan while the writer runs, and waits for the outcome. An error means that this machine failed or
// that ctx ended. A plan's failure is reported in the Stage.
func (r *Rehearsal) Play(ctx context.Context, source string, p *v1.EtcdLifecyclePlan) (Stage, error) {
	key := client.ObjectKeyFromObject(p)
	var earlier v1.EtcdLifecyclePlan
	if err := r.Client.Get(ctx, key, &earlier); client.IgnoreNotFound(err) != nil {
		return Stage{}, err
	}
	if err := r.buildAhead(ctx, plan.Parse(p), version.Of(earlier.Status.Version)); err != nil {
		return Stage{}, err
	}
	if r.writers[key] == nil {
		r.writers[key] = NewWriter(r.TLS, func() []string { return r.Runtime.Endpoints(key) })
	}
	p, err := r.stageDisaster(ctx, p, &earlier)
	if err != nil {
		return Stage{}, err
	}
	earlierEvents, earlierTerm := len(r.eventsOf(key)), r.term(ctx, key)

	started := time.Now()
	finishWriting := r.writers[key].Start(WriteInterval)
	last, outcome, err := r.applyAndAwait(ctx, p, earlierEvents)
	stage := Stage{
		Source: source, Outcome: outcome, Seconds: math.Round(time.Since(started).Seconds()*100) / 100,
		Steps: r.stepsAfter(key, earlierEvents), Members: []Member{},
	}
	stage.stopped = p.Spec.ManagementState == v1.Stopped
	if outcome == Ready && !stage.stopped {
		r.writers[key].ExpectWrite(ctx)
	}
	stage.Writes = finishWriting(ctx)
	if err != nil {
		return Stage{}, err
	}

	stage.Reason, stage.Message = conditions.GetReason(last, meta.ReadyCondition), conditions.GetMessage(last, meta.ReadyCondition)
	stage.Elections = max(r.term(ctx, key), earlierTerm) - earlierTerm
	for _, m := range last.Status.Members {
		stage.Members = append(stage.Members, Member{Name: m.Name, ID: m.ID, Version: m.Version, Learner: m.Learner})
	}
	return stage, ctx.Err()
}

// term returns the cluster's raft term. A new cluster is at term 1 before its first election.
func (r *Rehearsal) term(ctx context.Context, key types.NamespacedName) uint64 {
	members := etcd.NewClient(r.TLS)
	defer members.Close()
	term := uint64(1)
	for _, answer := range members.Observe(ctx, r.Runtime.Endpoints(key)) {
		term = max(term, answer.Term)
	}
	return term
}

// apply writes the plan as `kubectl apply` would, so that the user can continue with a client-side or a server-side
// apply.
func (r *Rehearsal) apply(ctx context.Context, plan *v1.EtcdLifecyclePlan) (*v1.EtcdLifecyclePlan, error) {
	applied, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	live := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: plan.Namespace, Name: plan.Name}}
	return live, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		_, err := controllerutil.CreateOrUpdate(ctx, client.WithFieldOwner(r.Client, "kubectl-client-side-apply"), live, func() error {
			declared := plan.DeepCopy()
			live.Spec, live.Labels, live.Annotations = declared.Spec, declared.Labels, declared.Annotations
			metav1.SetMetaDataAnnotation(&live.ObjectMeta, corev1.LastAppliedConfigAnnotation, string(applied))
			return nil
		})
		return err
	})
}

func (r *Rehearsal) applyAndAwait(ctx context.Context, p *v1.EtcdLifecyclePlan, earlierEvents int) (*v1.EtcdLifecyclePlan, Outcome, error) {
	live, err := r.apply(ctx, p)
	if err != nil {
		return nil, "", err
	}
	key := client.ObjectKeyFromObject(live)
	changes, err := r.Client.Watch(ctx, &v1.EtcdLifecyclePlanList{}, &client.ListOptions{
		Namespace: key.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name),
		Raw: &metav1.ListOptions{ResourceVersion: live.ResourceVersion, TimeoutSeconds: new(int64(math.MaxInt32))},
	})
	if err != nil {
		return nil, "", err
	}
	defer changes.Stop()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()

	monitor := newStageMonitor(r.options.Timeout, plan.Parse(p), time.Now())
	for {
		r.options.Observer.Status(live, r.writers[key].Figures())
		if r.broken.Err() != nil {
			return nil, "", context.Cause(r.broken)
		}
		if outcome := monitor.outcome(live, r.stepsAfter(key, earlierEvents), time.Now()); outcome != "" {
			return live, outcome, nil
		}

		select {
		case <-ctx.Done():
			return nil, "", ctx.Err()
		case <-tick.C:
		case change := <-changes.ResultChan():
			changed, isPlan := change.Object.(*v1.EtcdLifecyclePlan)
			if !isPlan {
				return nil, "", errors.Join(ctx.Err(), errors.New("the API server stopped serving plans during the stage"))
			}
			if live = changed; change.Type == watch.Deleted {
				// A deleted plan counts as a closed gate, so the stage continues if the plan is applied again in time.
				live.Status.ObservedGeneration, live.Status.Conditions = live.Generation, nil
				conditions.MarkFalse(live, meta.ReadyCondition, reasonDeleted, "the plan was deleted during the stage; its cluster keeps running")
			}
		}
	}
}

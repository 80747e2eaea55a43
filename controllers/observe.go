package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

var (
	errPlanGone    = errors.New("the plan is gone")
	errPlanChanged = errors.New("the plan has changed")
)

// observation is the planner's input, with the objects that it came from.
type observation struct {
	cluster.Observation
	plan       plan.Plan
	connection *connection
	memory     *planMemory
	// signingRequest goes into every member's spec.
	signingRequest string

	object *v1.EtcdLifecyclePlan
	// The journal and the members have no resource version if they do not exist yet.
	journal *v1.EtcdJournal
	members map[string]*v1.EtcdMember
}

// decide returns a decision that needs nothing more. With an error, the observation may
// still hold the plan to report it on.
func (r *planReconciler) decide(ctx context.Context, key types.NamespacedName) (*observation, cluster.Decision, error) {
	seen, err := r.observe(ctx, key)
	if err != nil {
		return seen, cluster.Decision{}, err
	}
	seen.Hashes = seen.connection.takeHashes(seen)
	decision := seen.next()

	if decision.Endpoints != nil && !slices.Equal(decision.Endpoints, seen.Endpoints) {
		if err := r.Platform.Publish(ctx, key, decision.Endpoints); err != nil {
			// A repair needs no endpoints, and the Endpoints gate holds back what does.
			ctrl.LoggerFrom(ctx).Error(err, "could not publish the endpoints")
			if decision.Reason == v1.ReasonEndpointsInUse {
				decision.Message += fmt.Sprintf(" (publishing the endpoints fails: %s)", err)
			}
		} else {
			seen.Endpoints = decision.Endpoints
			decision = seen.next()
		}
	}

	started := time.Now()
	// A result that this decision holds must reach the journal before the next is asked for.
	if decision.Hashing == nil || seen.Hashes != nil || !seen.connection.awaitHashes(ctx, *decision.Hashing, seen) {
		return seen, decision, nil
	}
	if time.Since(started) > freshFor {
		if seen, err = r.observe(ctx, key); err != nil {
			return seen, cluster.Decision{}, err
		}
	}
	seen.Hashes = seen.connection.takeHashes(seen)
	return seen, seen.next(), nil
}

// next keeps the highest revision for later observations only, whose probes begin after this one's have ended.
func (seen *observation) next() cluster.Decision {
	decision := planner.Next(seen.plan, seen.Observation, time.Now())
	seen.memory.highest = decision.HighestRevision
	return decision
}

// observe reads the journal first. Swapping it later then proves that no step was taken
// since any other part of the observation.
func (r *planReconciler) observe(ctx context.Context, key types.NamespacedName) (*observation, error) {
	seen := &observation{object: &v1.EtcdLifecyclePlan{}, journal: &v1.EtcdJournal{}, members: map[string]*v1.EtcdMember{}}
	journalErr := client.IgnoreNotFound(r.client.Get(ctx, key, seen.journal))
	if err := r.client.Get(ctx, key, seen.object); apierrors.IsNotFound(err) {
		if journalErr != nil {
			return nil, fmt.Errorf("reading the journal: %w", journalErr)
		}
		return seen, errPlanGone
	} else if err != nil {
		return nil, err
	}
	if journalErr != nil {
		return seen, fmt.Errorf("reading the journal: %w", journalErr)
	}
	seen.journal.Namespace, seen.journal.Name = key.Namespace, key.Name
	seen.plan, seen.memory = plan.Parse(seen.object), r.Memory.of(key, seen.object.UID)
	return seen, r.observeCluster(ctx, key, seen)
}

// observeCluster adds the hosts and etcd to a journal and a plan.
func (r *planReconciler) observeCluster(ctx context.Context, key types.NamespacedName, seen *observation) error {
	var members v1.EtcdMemberList
	selection := []client.ListOption{client.InNamespace(key.Namespace)}
	if seen.plan.Runtime == plan.RuntimePods {
		// Such plans share namespaces, and would each read all the others' members.
		selection = append(selection, client.MatchingLabels{v1.ClusterLabel: key.Name})
	}
	if err := r.client.List(ctx, &members, selection...); err != nil {
		return fmt.Errorf("reading the members: %w", err)
	}
	platform, err := r.Platform.Observe(ctx, key, seen.plan, members.Items)
	if err != nil {
		return fmt.Errorf("observing the hosts: %w", err)
	}
	seen.Observation = cluster.Observation{
		Journal: seen.journal.Spec, Hosts: platform.Hosts, Endpoints: platform.Endpoints, PlatformStatus: platform.PlatformStatus,
		HighestRevision: seen.memory.highest,
	}
	seen.signingRequest = platform.SigningRequest
	if err := seen.addMembers(ctx, r.client, members.Items); err != nil {
		return err
	}

	seen.connection = r.connections.connect(key, platform.TLS, r.Connect)
	if seen.ObserveError == nil {
		seen.Statuses = seen.connection.etcd.Observe(ctx, seen.clientURLs())
	}
	if voters := seen.quorateURLs(); len(voters) > 1 && seen.Journal.Step == nil && !seen.plan.Deleted {
		seen.CachedHashes = seen.connection.etcd.CachedHashes(ctx, voters)
	}
	return nil
}

// addMembers gives each host its EtcdMember, also one that has lost its label, or else an empty one.
func (seen *observation) addMembers(ctx context.Context, api client.Reader, members []v1.EtcdMember) error {
	for i, host := range seen.Hosts {
		member := &v1.EtcdMember{ObjectMeta: metav1.ObjectMeta{Namespace: seen.object.Namespace, Name: host.Name}}
		if j := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Name == host.Name }); j >= 0 {
			member = &members[j]
		} else if err := api.Get(ctx, client.ObjectKeyFromObject(member), member); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading the EtcdMember %s: %w", host.Name, err)
		}
		if owner := member.Labels[v1.ClusterLabel]; owner != "" && owner != seen.object.Name {
			return fmt.Errorf("the EtcdMember %s belongs to the plan %q; correct or remove its label %s", host.Name, owner, v1.ClusterLabel)
		}
		seen.members[host.Name], seen.Hosts[i].Spec, seen.Hosts[i].Status = member, member.Spec, member.Status
	}
	return nil
}

func (seen *observation) clientURLs() []string {
	var urls []string
	if seen.CanJoin && seen.Journal.ClusterID == "" {
		urls = slices.Clone(seen.plan.Join)
	}
	for _, host := range seen.Hosts {
		// A member that a gone host still has is in the journal.
		if host.ClientURL != "" && !host.Removed() {
			urls = append(urls, host.ClientURL)
		}
	}
	for _, member := range seen.Journal.Members {
		if member.ClientURL != "" {
			urls = append(urls, member.ClientURL)
		}
	}
	return urls
}

func (seen *observation) quorateURLs() (urls []string) {
	for clientURL, answer := range seen.Statuses {
		if answer.HasQuorum {
			urls = append(urls, clientURL)
		}
	}
	return urls
}

// aboutToSee reports whether the last report still stands, as it does for the moment in
// which a manager that has just started waits for its credentials.
func (seen *observation) aboutToSee() bool {
	return seen.ObserveError != nil && seen.ObserveError.Reason == v1.ReasonProgressing && seen.object.Status.ObservedGeneration == seen.object.Generation
}

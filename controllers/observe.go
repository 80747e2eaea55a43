package controllers

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

var errPlanGone = errors.New("the plan is gone")

// pass is one reconcile of one plan: the planner's input, and the objects that it came from. It
// is the reconcile.Source and the reconcile.Writer for a real cluster.
type pass struct {
	reconcile.Input
	r   *planReconciler
	key types.NamespacedName

	// object is nil until the plan has been read.
	object *v1.EtcdLifecyclePlan
	// The journal and the members have no resource version if they do not exist yet.
	journal *v1.EtcdJournal
	members map[string]*v1.EtcdMember
	// signingRequest goes into every member's spec.
	signingRequest string
	// refresh is nil unless the platform watches the objects that it has observed.
	refresh func(*cluster.PlatformStatus) bool

	// platform is nil until the cluster is observed.
	platform   platform.Platform
	connection *connection
	memory     *planMemory
	// decision is what Act is carrying out.
	decision cluster.Decision
	// reported is true once the decision has been carried out in full, and the plan's status shows it.
	reported bool
	// claimed is true once the journal holds the step that the decision has claimed.
	claimed bool
}

func (p *pass) observe(ctx context.Context) error {
	*p = pass{r: p.r, key: p.key, journal: &v1.EtcdJournal{}, members: map[string]*v1.EtcdMember{}}
	if err := p.r.asReader(ctx, p.readObjects); err != nil {
		return err
	}
	p.probe(ctx)
	p.Hashes = p.connection.takeHashes(p)
	return nil
}

// asReader calls read once one of the readers is free.
func (r *planReconciler) asReader(ctx context.Context, read func(context.Context) error) error {
	select {
	case r.reading <- struct{}{}:
		defer func() { <-r.reading }()
		return read(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// readObjects reads the journal first. A later compare-and-swap of the journal then proves that no step
// was taken since any other part of the observation.
func (p *pass) readObjects(ctx context.Context) error {
	journalErr := client.IgnoreNotFound(p.r.client.Get(ctx, p.key, p.journal))
	object := &v1.EtcdLifecyclePlan{}
	planErr := p.r.client.Get(ctx, p.key, object)
	if planErr == nil {
		p.object = object
	}
	switch {
	case client.IgnoreNotFound(planErr) != nil:
		return planErr
	case journalErr != nil:
		return fmt.Errorf("reading the EtcdJournal: %w", journalErr)
	case apierrors.IsNotFound(planErr):
		return errPlanGone
	}
	p.journal.Namespace, p.journal.Name = p.key.Namespace, p.key.Name
	p.Plan, p.memory = plan.Parse(object), p.r.Memory.of(p.key, object.UID)
	return p.readHosts(ctx)
}

// readHosts adds the hosts to a journal and a plan.
func (p *pass) readHosts(ctx context.Context) (err error) {
	if p.platform, err = p.r.Platform.For(p.Plan.Runtime); err != nil {
		return err
	}
	var members v1.EtcdMemberList
	selection := []client.ListOption{client.InNamespace(p.key.Namespace)}
	if p.Plan.Runtime == plan.RuntimePods {
		// Plans in pods share namespaces, and each would otherwise read all the others' members.
		selection = append(selection, client.MatchingLabels{v1.ClusterLabel: p.key.Name})
	}
	if err := p.r.client.List(ctx, &members, selection...); err != nil {
		return fmt.Errorf("reading the EtcdMembers: %w", err)
	}
	if err := p.platform.EnsureCredentials(ctx, p.key, p.Plan, members.Items); err != nil {
		return fmt.Errorf("observing the cluster: %w", err)
	}
	observed, err := p.platform.Observe(ctx, p.key, p.Plan, members.Items)
	if err != nil {
		return fmt.Errorf("observing the cluster: %w", err)
	}
	p.Observation = cluster.Observation{
		Journal: p.journal.Spec, Hosts: observed.Hosts, Endpoints: observed.Endpoints, PlatformStatus: observed.PlatformStatus,
		HighestRevision: p.memory.highest, EarlierBackup: p.memory.backup, Usage: p.memory.usage, Random: randomHex(),
	}
	p.signingRequest, p.refresh = observed.SigningRequest, observed.Refresh
	if err := p.addMembers(ctx, members.Items); err != nil {
		return err
	}

	p.connection = p.r.connections.connect(p.key, observed.TLS, p.r.Connect)
	return nil
}

// probe adds etcd to the hosts.
func (p *pass) probe(ctx context.Context) {
	if p.ObserveError == nil {
		p.Statuses = p.connection.etcd.Observe(ctx, p.clientURLs())
	}
	if voters := p.urlsWithQuorum(); len(voters) > 1 && p.Journal.Step == nil && !p.Plan.Deleted {
		p.CachedHashes = p.connection.etcd.CachedHashes(ctx, voters)
	}
}

func randomHex() string {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never returns an error
	return hex.EncodeToString(random[:])
}

// addMembers gives each host its EtcdMember, even if that has lost its label. A host that has none gets an empty one.
func (p *pass) addMembers(ctx context.Context, members []v1.EtcdMember) error {
	for i, host := range p.Hosts {
		member := &v1.EtcdMember{ObjectMeta: metav1.ObjectMeta{Namespace: p.key.Namespace, Name: host.Name}}
		if j := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Name == host.Name }); j >= 0 {
			member = &members[j]
		} else if err := p.r.client.Get(ctx, client.ObjectKeyFromObject(member), member); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("reading the EtcdMember %s: %w", host.Name, err)
		}
		if owner := member.Labels[v1.ClusterLabel]; owner != "" && owner != p.key.Name {
			return fmt.Errorf("the EtcdMember %s belongs to the plan %q; correct or remove its label %s", host.Name, owner, v1.ClusterLabel)
		}
		p.members[host.Name], p.Hosts[i].Spec, p.Hosts[i].Status = member, member.Spec, member.Status
	}
	return nil
}

// clientURLs returns every address at which a member of the cluster may be.
func (p *pass) clientURLs() []string {
	var urls []string
	if p.CanJoin && p.Journal.ClusterID == "" {
		urls = slices.Clone(p.Plan.Join)
	}
	for _, host := range p.Hosts {
		// If a removed host still has a member, that member is in the journal.
		if host.ClientURL != "" && !host.Removed() {
			urls = append(urls, host.ClientURL)
		}
	}
	for _, member := range p.Journal.Members {
		if member.ClientURL != "" {
			urls = append(urls, member.ClientURL)
		}
	}
	return urls
}

func (p *pass) urlsWithQuorum() (urls []string) {
	for clientURL, status := range p.Statuses {
		if status.HasQuorum {
			urls = append(urls, clientURL)
		}
	}
	return urls
}

// keepsLastReport reports whether the plan's status should stay as it is. That is so for the moment
// in which a controller that has just started waits for its credentials.
func (p *pass) keepsLastReport() bool {
	return p.ObserveError != nil && p.ObserveError.Reason == v1.ReasonProgressing && p.object.Status.ObservedGeneration == p.object.Generation
}

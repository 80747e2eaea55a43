// Package process runs real etcd as child processes on loopback, with mutual TLS. It is
// both a Platform and a runner, and stands in for the other runtimes in rehearsals and tests.
//
// Its hosts live as long as the Runtime does, whatever happens to plans and EtcdMembers.
package process

import (
	"context"
	"crypto/tls"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

// Options configures a Runtime.
type Options struct {
	// Dir holds the hosts' certificates, logs, data and snapshots.
	Dir string
	// BackupDir takes the place of every plan's bucket. The default is the directory backups in Dir.
	BackupDir string
	// Address is a loopback IP.
	Address string
	// Hosts is the number of hosts of each cluster. Zero means one more than the plan has members.
	Hosts int
	// Seed, if set, is a snapshot from which clusters are bootstrapped.
	Seed string
	// Identities decrypt the backups for a recovery.
	Identities []age.Identity
	// KeepWindows makes plans wait for their maintenance windows.
	KeepWindows bool

	Binaries *etcdbin.Store
	// Authority is every cluster's first CA, and ClientTLS has a client certificate of that CA.
	Authority *pki.Authority
	ClientTLS *tls.Config
	// Credentials, if set, is called with the files for a client whenever a CA rotation changes them.
	Credentials func(trust []byte, client pki.KeyPair)

	// Changed is called with all members whenever a member starts, stops, is added or is removed.
	Changed func([]Member)
	// Fault is called for a failure of the machine, as opposed to a failure of a plan.
	Fault func(error)
}

// Member is a host that has an etcd.
type Member struct {
	Name string `json:"name"`
	// PID is 0 while the member is stopped.
	PID       int    `json:"pid"`
	ClientURL string `json:"clientURL"`
	DataDir   string `json:"dataDir"`
}

// Runtime is the Platform and the runner for local processes. It is safe for concurrent use.
type Runtime struct {
	options Options
	checker *checker
	// reports carries the names of hosts whose status has changed.
	reports *reportQueue

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// tls is the configuration of the Runtime's own clients, and credentials has each host's part of it.
	tls         *tls.Config
	credentials sync.Map
	// hurry is set while someone waits for the backups.
	hurry atomic.Bool

	mu       sync.Mutex
	clusters map[types.NamespacedName]*localCluster
	members  map[types.NamespacedName]Member
}

type localCluster struct {
	hosts     []*host
	endpoints []string
	backups   *backups
	// replaced are the IDs of the clusters that recoveries have replaced.
	replaced []string

	// authority is the cluster's first CA. caSecret is the plan's name for the CA in use.
	authority *pki.Authority
	caSecret  string
	// named stands in for the CA in namedSecret, until the cluster uses it.
	named       *pki.Authority
	namedSecret string
}

// New returns a Runtime, which starts nothing until a plan needs hosts.
func New(options Options) *Runtime {
	ctx, stop := context.WithCancel(context.Background())
	r := &Runtime{
		options: options, checker: newChecker(options.Binaries, options.Fault), reports: &reportQueue{}, ctx: ctx, stop: stop,
		clusters: map[types.NamespacedName]*localCluster{}, members: map[types.NamespacedName]Member{},
	}
	r.tls = r.followingTLS()
	return r
}

// Close kills every etcd, and returns once they are gone.
func (r *Runtime) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.running.Wait()
}

// AddHost gives every cluster one more host. It is for a Runtime whose Options.Hosts is set.
func (r *Runtime) AddHost() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options.Hosts++
}

// For returns the Runtime itself, since it stands in for every runtime.
func (r *Runtime) For(string) (platform.Platform, error) { return r, nil }

// All returns the Runtime alone.
func (r *Runtime) All() []platform.Platform { return []platform.Platform{r} }

// EnsureCredentials does nothing, because each host gets its certificate when it is created.
func (*Runtime) EnsureCredentials(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) error {
	return nil
}

// Observe lists the cluster's hosts, and first creates those that the plan needs. Hosts are never removed.
func (r *Runtime) Observe(_ context.Context, key types.NamespacedName, plan plan.Plan, _ []v1.EtcdMember) (platform.Observation, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.ctx.Err(); err != nil {
		return platform.Observation{}, err
	}
	if r.clusters[key] == nil {
		authority, err := r.firstAuthority(plan)
		if err != nil {
			return platform.Observation{}, err
		}
		r.clusters[key] = &localCluster{authority: authority, caSecret: plan.CASecret}
	}
	c := r.clusters[key]

	wanted := r.options.Hosts
	if wanted == 0 {
		wanted = plan.Members + 1 // one to spare, for a replacement
	}
	for len(c.hosts) < wanted {
		name := types.NamespacedName{Namespace: key.Namespace, Name: fmt.Sprintf("%s-%d", key.Name, len(c.hosts)+1)}
		h, err := newHost(r, c, key, name, filepath.Join(r.options.Dir, name.Namespace, name.Name))
		if err != nil {
			r.options.Fault(fmt.Errorf("could not set up a member: %w", err))
			return platform.Observation{}, err
		}
		c.hosts = append(c.hosts, h)
		r.running.Go(func() { h.run(r.ctx) })
	}

	observed := platform.Observation{Endpoints: c.endpoints, PlatformStatus: cluster.PlatformStatus{Capabilities: cluster.ProcessCapabilities, WindowsOpen: !r.options.KeepWindows}, TLS: r.tls}
	observed.Backup = c.backups.observation()
	// A rehearsal must never take a real cluster over.
	observed.CanJoin = !slices.ContainsFunc(plan.Join, func(url string) bool { return !r.serves(url) })
	for _, h := range c.hosts {
		observed.Hosts = append(observed.Hosts, cluster.Host{Name: h.key.Name, PeerURL: h.peer.url, ClientURL: h.client.url, Reporting: true})
	}
	var err error
	observed.NamedCA, err = c.namedCA(plan)
	return observed, err
}

func (r *Runtime) serves(clientURL string) bool {
	for _, c := range r.clusters {
		if slices.ContainsFunc(c.hosts, func(h *host) bool { return h.client.url == clientURL }) {
			return true
		}
	}
	return false
}

// Publish stores the endpoints, which Endpoints returns.
func (r *Runtime) Publish(_ context.Context, key types.NamespacedName, endpoints []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clusters[key].endpoints = endpoints
	return nil
}

// Apply runs only the backups, since processes have neither nodes nor an installer.
func (r *Runtime) Apply(_ context.Context, key types.NamespacedName, desired cluster.DesiredState) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.clusters[key]; c != nil && desired.Backup != nil && r.ctx.Err() == nil {
		return r.applyBackups(key, c, *desired.Backup)
	}
	return nil
}

// Endpoints returns the published client URLs of a cluster's voters.
func (r *Runtime) Endpoints(key types.NamespacedName) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.clusters[key]; c != nil {
		return slices.Clone(c.endpoints)
	}
	return nil
}

// Members lists the members of all clusters, by name.
func (r *Runtime) Members() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sortedMembers()
}

func (r *Runtime) sortedMembers() []Member {
	members := make([]Member, 0, len(r.members))
	for _, member := range r.members {
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.DataDir, b.DataDir) })
	return members
}

// setMember records a host's member. The zero Member means that the host has none.
func (r *Runtime) setMember(key types.NamespacedName, member Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members[key] == member {
		return
	}
	if r.members[key] = member; member == (Member{}) {
		delete(r.members, key)
	}
	r.options.Changed(r.sortedMembers())
}

func (r *Runtime) host(key types.NamespacedName) *host {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clusters {
		if i := slices.IndexFunc(c.hosts, func(h *host) bool { return h.key == key }); i >= 0 {
			return c.hosts[i]
		}
	}
	return nil
}

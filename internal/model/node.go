package model

import (
	"cmp"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// BecomeKubeadm makes each member a static pod on a node, beside an API server that uses only that member.
func (c *Cluster) BecomeKubeadm() {
	c.Capabilities = cluster.StaticPodCapabilities
	for _, host := range c.Hosts {
		host.BecomeNode()
		if host.Actual.Config != nil {
			host.installManifest(host.Actual.Config)
			host.AddAPIServer()
		}
	}
}

// BecomeNode gives the host a kubelet.
func (h *Host) BecomeNode() { h.Node.Ready, h.Actual.Address = true, h.Name }

func (h *Host) installManifest(config *v1.MemberConfig) {
	h.Actual.Manifest = &v1.ManifestStatus{File: "etcd.yaml", HealthURL: "http://127.0.0.1:2381/health"}
	h.switchTo(config)
}

// AddAPIServer starts an API server that uses only the host's own member.
func (h *Host) AddAPIServer() {
	h.Actual.APIServer = &v1.APIServerStatus{URL: "https://" + h.Name + ":6443", Endpoints: []string{h.ClientURL}}
}

// APIServerUp reports whether the host's API server can read from etcd.
func (c *Cluster) APIServerUp(host *Host) bool {
	reaches := func(h *Host) bool {
		return slices.Contains(host.Actual.APIServer.Endpoints, h.ClientURL) && c.Voting(h)
	}
	return !host.APIServerBroken && (host.Relayed || slices.ContainsFunc(c.Hosts, reaches)) && c.HasQuorum()
}

// BalancersNeed returns how long load balancers still need to take every API server back.
func (c *Cluster) BalancersNeed(plan plan.Plan) (wait time.Duration) {
	for _, host := range c.Hosts {
		if server := host.Status.APIServer; server != nil && server.ReturnedAt != nil {
			wait = max(wait, server.ReturnedAt.Add(plan.BalancerPause()).Sub(c.Now))
		}
	}
	return wait
}

func (h *Host) switchTo(config *v1.MemberConfig) {
	if manifest := h.Actual.Manifest; manifest != nil {
		manifest.Image, manifest.Flags = "etcd:"+config.Version, config.Flags
		if config.Legacy {
			manifest.SetAside = nil
		} else if h.Actual.Config.Legacy {
			manifest.SetAside = &v1.SetAsideManifest{Path: "legacy/etcd-member.yaml", Config: *h.Actual.Config}
		}
	}
	h.Trusts, h.leftInFile = h.readCAs(config.TrustedCAs), config.TrustedCAs
	h.Actual.Config, h.Hung, h.Killed, h.cached = config, false, false, cluster.Hash{}
}

// ApplyDesiredState applies a desired state, as a platform would.
func (c *Cluster) ApplyDesiredState(desired cluster.DesiredState) {
	if guards := desired.Guards; guards != nil {
		c.MinAvailable = guards.MinAvailable
	}
	if budget := desired.Budget; budget != nil && budget.MinAvailable >= 0 {
		c.MinAvailable = budget.MinAvailable
	}
	if upload := desired.Upload; upload != nil {
		if c.Upload = (cluster.UploadProgress{Sequence: upload.Sequence, Failure: c.BucketFault}); c.BucketFault == "" {
			c.Upload.Location = upload.Bucket.URL + "/" + upload.File
		}
	}
	c.applyBackupWork(desired.Backup)
	for i, machine := range c.Machines {
		if hooks, named := desired.Hooks[machine.Name]; named {
			if machine.Deleting {
				// A Machine that is being deleted accepts no new hook.
				hooks = cluster.LifecycleHooks{PreDrain: hooks.PreDrain && machine.Hooks.PreDrain, PreTerminate: hooks.PreTerminate && machine.Hooks.PreTerminate}
			}
			c.Machines[i].Hooks = hooks
		}
	}
	c.DesiredState, c.SnapshotUse = desired, cmp.Or(desired.SnapshotUse, c.SnapshotUse)
	for _, host := range c.Hosts {
		if guards := desired.Guards; guards != nil {
			stays := host.Node.Guarded && guards.MinAvailable > 0 && !slices.Contains(guards.Unwanted, host.Name)
			host.Node.Guarded = stays || guards.Wanted[host.Name] != ""
		}
		if host.Former && desired.Cordoned == host.Name {
			host.Node.Cordoned = true
		}
		if drain := desired.Drain; drain != nil && drain.Host == host.Name {
			c.Drain = cluster.DrainProgress{Sequence: drain.Sequence, Done: !drain.Strict || len(host.Unevictable) == 0, Remaining: host.Unevictable}
		}
	}
}

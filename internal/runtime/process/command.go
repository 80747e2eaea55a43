package process

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// membership is what etcd needs for its first start only.
type membership struct {
	// token is set for a cluster's initial member.
	token string
	peers []v1.Peer
}

// ignoredFlags would reach outside the rehearsal, or would be shared by all its members. They are validated like
// any other flag, but not applied.
var ignoredFlags = []string{
	"listen-metrics-urls", "log-outputs", "enable-log-rotation",
	"enable-distributed-tracing", "experimental-enable-distributed-tracing",
}

func (h *host) args() []string {
	flags := map[string]string{}
	maps.Copy(flags, h.actual.Config.Flags)
	for _, name := range ignoredFlags {
		delete(flags, name)
	}

	maps.Copy(flags, map[string]string{
		"name": h.key.Name, "data-dir": h.dataDir(),
		"listen-peer-urls": h.peer.url, "initial-advertise-peer-urls": h.peer.url,
		"listen-client-urls": cmp.Or(h.hiddenURL, h.client.url), "advertise-client-urls": h.client.url,
	})
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"] = filepath.Join(h.pkiDir(), "member.crt")
		flags[side+"key-file"] = filepath.Join(h.pkiDir(), "member.key")
		flags[side+"trusted-ca-file"] = filepath.Join(h.pkiDir(), "ca.crt")
		flags[side+"client-cert-auth"] = "true"
	}

	// With the state "existing" and no peers, a member that has lost its data can neither bootstrap nor rejoin.
	state := "existing"
	var peers []v1.Peer
	switch {
	case h.hadData:
	case h.membership.token != "":
		state, flags["initial-cluster-token"] = "new", h.membership.token
	default:
		peers = h.membership.peers
	}
	flags["initial-cluster-state"], flags["initial-cluster"] = state, runner.InitialCluster(h.key.Name, h.peer.url, peers)
	return etcdflags.Args(flags)
}

// etcdCommand returns a command whose environment has no proxy settings and no ETCD_ variables. etcd exits if a
// variable and its flag are both set.
func etcdCommand(binary string, args []string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "ETCD_") || strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
	return cmd
}

// restore fills the data directory from a snapshot, as a cluster of this member alone.
func (h *host) restore(path string, config *v1.MemberConfig) error {
	member := restore.Alone(h.key.Name, h.peer.url, h.membership.token)
	member.Quota, member.Admins = etcdflags.QuotaBytes(config.Flags), h.admins()
	return restore.Into(h.dataDir(), path, member)
}

// admins returns the common names of the controller's certificates.
func (h *host) admins() (names []string) {
	for _, pair := range h.runtime.options.ClientTLS.Certificates {
		names = append(names, pair.Leaf.Subject.CommonName)
	}
	return names
}

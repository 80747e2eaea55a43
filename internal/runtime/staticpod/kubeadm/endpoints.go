package kubeadm

import (
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// setEndpoints sets the API server's etcd-servers to the voters' client URLs.
func (c *Config) setEndpoints(voters []string) error {
	if len(voters) == 0 {
		return nil
	}
	args := c.args(apiServerArgs)
	if slices.Equal(slices.Sorted(strings.SplitSeq(args[etcdServers], ",")), slices.Sorted(slices.Values(voters))) {
		// The list is already right, but it goes out of date when the members change. So the value to restore
		// includes the loopback URL.
		c.recordOriginal(etcdServers, withLoopback(args[etcdServers]))
		return nil
	}
	c.recordOriginal(etcdServers, args[etcdServers])
	args[etcdServers] = strings.Join(voters, ",")
	return c.setArgs(apiServerArgs, args)
}

// revertEndpoints restores the original etcd-servers, once etcdplan no longer keeps the list current. If the list
// must stay, it gains the loopback URL, so that a node that joins much later still reaches its own member.
func (c *Config) revertEndpoints(canRestore bool) error {
	args := c.args(apiServerArgs)
	switch former, recorded := c.settings[etcdServers]; {
	case !recorded:
		return nil
	case !canRestore && args[etcdServers] != "":
		args[etcdServers] = withLoopback(args[etcdServers])
		return c.setArgs(apiServerArgs, args)
	case former == nil:
		delete(args, etcdServers)
	default:
		args[etcdServers] = *former
	}
	delete(c.settings, etcdServers)
	return c.setArgs(apiServerArgs, args)
}

func withLoopback(servers string) string {
	loopback := manifest.LoopbackURL(servers)
	if slices.Contains(strings.Split(servers, ","), loopback) {
		return servers
	}
	return loopback + "," + servers
}

package kubeadm

import (
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func (c *Config) setEndpoints(voters []string) error {
	if len(voters) == 0 {
		return nil
	}
	args := c.args(apiServerArgs)
	if slices.Equal(slices.Sorted(strings.SplitSeq(args[etcdServers], ",")), slices.Sorted(slices.Values(voters))) {
		// Whoever wrote this list, it goes out of date with the members.
		c.displace(etcdServers, withLoopback(args[etcdServers]))
		return nil
	}
	c.displace(etcdServers, args[etcdServers])
	args[etcdServers] = strings.Join(voters, ",")
	return c.setArgs(apiServerArgs, args)
}

// handBackEndpoints is for a list that nothing keeps current any more. One that must stay gains
// loopback, so that a node which joins long after still reaches its own member.
func (c *Config) handBackEndpoints(canGo bool) error {
	args := c.args(apiServerArgs)
	switch former, ours := c.settings[etcdServers]; {
	case !ours:
		return nil
	case !canGo && args[etcdServers] != "":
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

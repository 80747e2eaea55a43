package manifest

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// These are etcd's default ports.
const (
	ClientPort = "2379"
	PeerPort   = "2380"
)

// MetricsFlag is etcd's flag for its metrics listeners, which also serve the kubelet's probes.
const MetricsFlag = "listen-metrics-urls"

// URLs returns the URLs in a flag, except those that are known only when the pod runs.
func (p *Program) URLs(flag string) []*url.URL {
	var urls []*url.URL
	for text := range strings.SplitSeq(p.Flags[flag], ",") {
		if parsed, err := url.Parse(text); err == nil && parsed.Port() != "" && !strings.Contains(text, "$") {
			urls = append(urls, parsed)
		}
	}
	return urls
}

// CanBootstrap reports whether etcd would bootstrap a new cluster from an empty data directory.
func (p *Program) CanBootstrap() bool { return p.Flags["initial-cluster-state"] != "existing" }

// InitialMembers returns the number of members in --initial-cluster. A member appears there once for each peer URL.
func (p *Program) InitialMembers() int {
	names := map[string]bool{}
	for entry := range strings.SplitSeq(p.Flags["initial-cluster"], ",") {
		name, _, _ := strings.Cut(entry, "=")
		names[name] = true
	}
	return len(names)
}

// FirstURL returns the first of URLs, or "".
func (p *Program) FirstURL(flag string) string {
	if urls := p.URLs(flag); len(urls) > 0 {
		return urls[0].String()
	}
	return ""
}

// Settable returns those of the flags that a plan could set.
func Settable(flags map[string]string) map[string]string {
	flags = maps.Clone(flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return etcdflags.Owned(name) })
	return flags
}

// KeepsDataIn reports whether etcd's data directory is the given one on the host.
func (p *Program) KeepsDataIn(hostDir string) bool {
	hostDir = path.Clean(hostDir)
	if dir := p.Flags["data-dir"]; dir != "" && !strings.Contains(dir, "$") {
		return p.HostPath(dir) == hostDir
	}
	return slices.ContainsFunc(p.Container.VolumeMounts, func(m corev1.VolumeMount) bool { return p.HostPath(m.MountPath) == hostDir })
}

// HoldsClientPort reports whether etcd serves clients on the host's usual port.
func (p *Program) HoldsClientPort() bool {
	return p.Pod.Spec.HostNetwork && slices.ContainsFunc(strings.Split(p.Flags["listen-client-urls"], ","), func(listener string) bool {
		// The port is often a literal even if the address is a variable. If the port is a variable too, it could
		// be the client port.
		port := listener[strings.LastIndex(listener, ":")+1:]
		_, err := strconv.Atoi(port)
		return err != nil || port == ClientPort
	})
}

// HealthURL returns the URL at which etcd reports whether it reaches a quorum, to a client with no certificate. It
// returns "" if etcd has no such listener.
func (p *Program) HealthURL() string { return p.plainHTTPURL("/health?exclude=NOSPACE") }

// MetricsURL returns the URL of the metrics on the same listener as HealthURL, or "".
func (p *Program) MetricsURL() string { return p.plainHTTPURL("/metrics") }

func (p *Program) plainHTTPURL(page string) string {
	for _, listener := range p.URLs(MetricsFlag) {
		host := listener.Hostname()
		if ip := addressOf(host); ip.IsUnspecified() || host == "localhost" {
			host = probeHost
		}
		if listener.Scheme == "http" && p.Pod.Spec.HostNetwork {
			return "http://" + net.JoinHostPort(host, listener.Port()) + page
		}
	}
	return ""
}

// ServesProbes reports whether the kubelet's probes reach a metrics listener. If they do not, the kubelet kills
// etcd when the probes run out, which can be long after etcd looked healthy.
func (p *Program) ServesProbes() bool {
	for _, probe := range []*corev1.Probe{p.Container.LivenessProbe, p.Container.StartupProbe} {
		if probe != nil && probe.HTTPGet != nil && !slices.ContainsFunc(p.URLs(MetricsFlag), func(u *url.URL) bool { return p.reaches(probe.HTTPGet, u) }) {
			return false
		}
	}
	return true
}

func (p *Program) reaches(get *corev1.HTTPGetAction, listener *url.URL) bool {
	port := get.Port.String()
	for _, named := range p.Container.Ports {
		if named.Name == port {
			port = strconv.Itoa(int(named.ContainerPort))
		}
	}
	ip := addressOf(listener.Hostname())
	// A probe that names no host goes to the node's address.
	sameHost := ip.IsUnspecified() || (ip != nil && ip.Equal(addressOf(get.Host))) || listener.Hostname() == get.Host || (get.Host == "" && !ip.IsLoopback())
	return sameHost && listener.Port() == port && strings.EqualFold(listener.Scheme, string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
}

func addressOf(host string) net.IP {
	if host == "localhost" {
		return net.IPv4(127, 0, 0, 1)
	}
	return net.ParseIP(host)
}

// DefaultURL returns the https URL for an address and a port.
func DefaultURL(address, port string) string { return "https://" + net.JoinHostPort(address, port) }

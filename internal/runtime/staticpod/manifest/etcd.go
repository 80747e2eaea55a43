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

// etcd's ports, where a manifest does not say.
const (
	ClientPort = "2379"
	PeerPort   = "2380"
)

// MetricsFlag also says where the kubelet's probes are served.
const MetricsFlag = "listen-metrics-urls"

// URLs are those in a flag that can be known without running the pod.
func (p *Program) URLs(flag string) []*url.URL {
	var urls []*url.URL
	for text := range strings.SplitSeq(p.Flags[flag], ",") {
		if parsed, err := url.Parse(text); err == nil && parsed.Port() != "" && !strings.Contains(text, "$") {
			urls = append(urls, parsed)
		}
	}
	return urls
}

// FirstURL is empty if none is known.
func (p *Program) FirstURL(flag string) string {
	if urls := p.URLs(flag); len(urls) > 0 {
		return urls[0].String()
	}
	return ""
}

// Settable are the flags that a plan could set.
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
		// The port is often written out where the address is not. One that is not may be any.
		port := listener[strings.LastIndex(listener, ":")+1:]
		_, err := strconv.Atoi(port)
		return err != nil || port == ClientPort
	})
}

// HealthURL is where etcd says, with no certificate, whether it is in touch with a quorum. It
// is empty if there is no such place.
func (p *Program) HealthURL() string { return p.openPage("/health?exclude=NOSPACE") }

// MetricsURL is beside HealthURL.
func (p *Program) MetricsURL() string { return p.openPage("/metrics") }

func (p *Program) openPage(page string) string {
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

// ServesProbes reports whether the kubelet's probes reach a metrics listener. If not, the
// kubelet kills an etcd that has long looked healthy.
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
	sameHost := ip.IsUnspecified() || ip != nil && ip.Equal(addressOf(get.Host)) || listener.Hostname() == get.Host || get.Host == "" && !ip.IsLoopback()
	return sameHost && listener.Port() == port && strings.EqualFold(listener.Scheme, string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
}

func addressOf(host string) net.IP {
	if host == "localhost" {
		return net.IPv4(127, 0, 0, 1)
	}
	return net.ParseIP(host)
}

// DefaultURL is etcd's usual URL on a host.
func DefaultURL(address, port string) string { return "https://" + net.JoinHostPort(address, port) }

package manifest_test

import (
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestFirstURL(t *testing.T) {
	for list, want := range map[string]string{
		"":                              "",
		"https://a:2379,https://b:2379": "https://a:2379",
		"https://[2001:db8::1]:2379":    "https://[2001:db8::1]:2379",
		"https://$(IP):2379,http://b:1": "http://b:1",
		"unix:///run/etcd.sock":         "",
	} {
		must.Equal(t, (&manifest.Program{Flags: flags{"urls": list}}).FirstURL("urls"), want)
	}
}

func TestDefaultURLBracketsIPv6(t *testing.T) {
	must.Equal(t, manifest.DefaultURL("2001:db8::1", manifest.PeerPort), "https://[2001:db8::1]:2380")
}

func TestKeepsDataIn(t *testing.T) {
	const dataDir = "--data-dir=/var/lib/etcd"
	for name, test := range map[string]struct {
		edits []string
		dir   string
		want  bool
	}{
		"kubeadm's":         {nil, "/var/lib/etcd", true},
		"a trailing slash":  {nil, "/var/lib/etcd/", true},
		"another mount":     {nil, "/etc/kubernetes/pki/etcd", false},
		"a subdirectory":    {[]string{dataDir, dataDir + "/events"}, "/var/lib/etcd", false},
		"mounted elsewhere": {[]string{" path: /var/lib/etcd", " path: /mnt/etcd"}, "/mnt/etcd", true},
		"computed":          {[]string{dataDir, "--data-dir=$(DIR)"}, "/var/lib/etcd", true},
		"computed, unseen":  {[]string{dataDir, "--data-dir=$(DIR)"}, "/mnt/etcd", false},
	} {
		t.Run(name, func(t *testing.T) {
			must.Equal(t, etcdIn(t, sample(t, "etcd.yaml", test.edits...)).KeepsDataIn(test.dir), test.want)
		})
	}
}

func TestHoldsClientPort(t *testing.T) {
	for listeners, want := range map[string]bool{
		"": true, "https://[::]:2379": true, "http://127.0.0.1:4001,https://$(IP):2379": true, "$(URLS)": true,
		"https://0.0.0.0:4002": false, "https://$(IP):4002": false,
	} {
		program := manifest.Find(podOf(runs("etcd --listen-client-urls="+listeners)), manifest.Etcd)
		if got := program.HoldsClientPort(); got != want {
			t.Errorf("%q: got %t, want %t", listeners, got, want)
		}
		if program.Pod.Spec.HostNetwork = false; program.HoldsClientPort() {
			t.Errorf("%q holds the host's port from a network of its own", listeners)
		}
	}
}

func TestServesProbes(t *testing.T) {
	for _, test := range []struct {
		probed, listeners string
		want              bool
	}{
		{"127.0.0.1", "http://127.0.0.1:2381", true},
		{"127.0.0.1", "http://192.0.2.11:9000,http://0.0.0.0:2381", true},
		{"127.0.0.1", "http://[::]:2381", true},
		{"127.0.0.1", "http://localhost:2381", true},
		{"localhost", "http://127.0.0.1:2381", true},
		{"::1", "http://[0::1]:2381", true},
		{"", "http://192.0.2.11:2381", true},
		{"", "http://127.0.0.1:2381", false},
		{"", "http://localhost:2381", false},
		{"127.0.0.1", "http://192.0.2.11:2381", false},
		{"127.0.0.1", "https://127.0.0.1:2381", false},
		{"127.0.0.1", "http://127.0.0.1:2382", false},
		{"127.0.0.1", "", false},
	} {
		content := sample(t, "etcd.yaml", "host: 127.0.0.1", "host: '"+test.probed+"'", "http://127.0.0.1:2381", test.listeners)
		if got := etcdIn(t, content).ServesProbes(); got != test.want {
			t.Errorf("probing %q at %q: got %t, want %t", test.probed, test.listeners, got, test.want)
		}
	}
}

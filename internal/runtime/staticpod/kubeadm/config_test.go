package kubeadm_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/test/must"
)

type flags = map[string]string

const (
	v1beta3 = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\n"
	v1beta4 = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
)

func configMap(config string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: map[string]string{"ClusterConfiguration": config}}
}

func running(declared flags, endpoints ...string) cluster.KubeadmSettings {
	return cluster.KubeadmSettings{Version: "3.6.5", Image: "registry.k8s.io/etcd:3.6.5-0", Flags: declared, CanBootstrap: true, APIServerEndpoints: endpoints}
}

func onImage(image string) cluster.KubeadmSettings {
	return cluster.KubeadmSettings{Version: "3.6.5", Image: image, CanBootstrap: true}
}

func withArgs(args string) string {
	return "etcd: {local: {imageTag: 3.6.5-0, extraArgs: " + args + "}}\n"
}

const noArgs = "etcd: {local: {imageTag: 3.6.5-0}}\n"

// aligns checks that Align changes the ConfigMap to want, and that a second call changes nothing.
func aligns(t *testing.T, stored *corev1.ConfigMap, to cluster.KubeadmSettings, want string) {
	t.Helper()
	if changed, err := kubeadm.Align(stored, &to, nil); err != nil || !changed {
		t.Fatalf("Align = %t, %v; want a change", changed, err)
	}
	holds(t, stored, want)
	leavesAlone(t, stored, to)
}

func holds(t *testing.T, stored *corev1.ConfigMap, want string) {
	t.Helper()
	asJSON := func(text string) string {
		converted, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return string(converted)
	}
	must.Equal(t, asJSON(stored.Data["ClusterConfiguration"]), asJSON(want))
}

func leavesAlone(t *testing.T, stored *corev1.ConfigMap, to cluster.KubeadmSettings) {
	t.Helper()
	before := stored.DeepCopy()
	if changed, err := kubeadm.Align(stored, &to, nil); err != nil || changed {
		t.Errorf("Align = %t, %v; want no change", changed, err)
	}
	must.Equal(t, stored, before)
}

func TestAlignLeavesAlone(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		to     cluster.KubeadmSettings
	}{
		"a true list":         {v1beta4 + "# Tuned.\n" + withArgs("[{name: a, value: '1'}]"), running(flags{"a": "1"})},
		"a true map":          {v1beta3 + withArgs("{a: '1'}"), running(flags{"a": "1"})},
		"an unquoted number":  {v1beta3 + withArgs("{a: 8589934592}"), running(flags{"a": "8589934592"})},
		"gates in any order":  {v1beta3 + withArgs("{feature-gates: 'B=true,A=true'}"), running(flags{"feature-gates": "A=true,B=true"})},
		"unmanaged endpoints": {v1beta3 + noArgs + "apiServer: {extraArgs: {etcd-servers: a}}", running(nil)},
		"no live endpoints":   {v1beta3 + noArgs + "apiServer: {extraArgs: {etcd-servers: a}}", running(nil, []string{}...)},
		"a shared mirror":     {v1beta4 + noArgs + "imageRepository: mirror:5000/k8s", onImage("mirror:5000/k8s/etcd:3.6.5-0")},
		"a digest alone":      {v1beta4 + noArgs, onImage("mirror/etcd@sha256:ab")},
		"an external etcd":    {v1beta4 + "etcd: {external: {endpoints: [x]}}", running(flags{"a": "1"}, "a")},
		"no configuration":    {"", running(flags{"a": "1"})},
	} {
		t.Run(name, func(t *testing.T) { leavesAlone(t, configMap(test.config), test.to) })
	}
}

func TestAlignChanges(t *testing.T) {
	const unknown = "future: {bytes: 9007199254740993, version: '1.30', list: [a, null]}\n"
	for name, test := range map[string]struct {
		config string
		to     cluster.KubeadmSettings
		want   string
	}{
		"the tag alone": {
			v1beta4 + unknown + "etcd: {local: {dataDir: /d}}", running(nil), v1beta4 + unknown + "etcd: {local: {dataDir: /d, imageTag: 3.6.5-0}}",
		},
		"a mirror, less its digest": {
			v1beta4 + noArgs, onImage("mirror:5000/k8s/etcd:v3.6.5@sha256:ab"), v1beta4 + "etcd: {local: {imageRepository: 'mirror:5000/k8s', imageTag: v3.6.5}}",
		},
		"an image that kubeadm cannot name": {
			v1beta4 + "etcd: {local: {imageTag: 3.5.21-0}}", onImage("mirror/patched-etcd:v3.6.5"), v1beta4 + noArgs,
		},
		"back from a mirror": {
			v1beta4 + "etcd: {local: {imageRepository: mirror}}", running(nil), v1beta4 + "etcd: {local: {imageRepository: registry.k8s.io, imageTag: 3.6.5-0}}",
		},
		"members that cannot found a cluster": {
			v1beta3 + noArgs, cluster.KubeadmSettings{Version: "3.6.5", Image: "registry.k8s.io/etcd:3.6.5-0"}, v1beta3 + withArgs("{initial-cluster-state: existing}"),
		},
		"flags of 3.5": {
			v1beta3 + withArgs("{experimental-compaction-batch-limit: '5', experimental-initial-corrupt-check: 'true', enable-v2: 'false'}"), running(nil),
			v1beta3 + withArgs("{compaction-batch-limit: '5', feature-gates: InitialCorruptCheck=true}"),
		},
		"text stays text": {
			v1beta4 + noArgs, running(flags{"a": "no", "b": "1e3", "c": "$$(X): #", "d": ""}),
			v1beta4 + withArgs("[{name: a, value: 'no'}, {name: b, value: '1e3'}, {name: c, value: '$$(X): #'}, {name: d, value: ''}]"),
		},
		"repeated gates": {
			v1beta4 + withArgs("[{name: feature-gates, value: A=true}, {name: feature-gates, value: B=true}]"), running(flags{"feature-gates": "C=true"}),
			v1beta4 + withArgs("[{name: feature-gates, value: 'A=true,B=true,C=true'}]"),
		},
		"endpoints beside a repeated flag": {
			v1beta4 + noArgs + "apiServer: {extraArgs: [{name: z, value: b}, {name: etcd-servers, value: old}, {name: z, value: a}]}", running(nil, "a", "b"),
			v1beta4 + noArgs + "apiServer: {extraArgs: [{name: z, value: b}, {name: z, value: a}, {name: etcd-servers, value: 'a,b'}]}",
		},
		"endpoints in any order, which are only recorded": {
			v1beta3 + noArgs + "apiServer: {extraArgs: {etcd-servers: 'b,c,a'}}", running(nil, "c", "a", "b"),
			v1beta3 + noArgs + "apiServer: {extraArgs: {etcd-servers: 'b,c,a'}}",
		},
		"a gate of 3.5, which would hide kubeadm's own": {
			v1beta3 + withArgs("{experimental-compact-hash-check-enabled: 'true'}"),
			cluster.KubeadmSettings{Version: "3.6.5", Image: "registry.k8s.io/etcd:3.6.5-0", CanBootstrap: true, NodeFlags: flags{"feature-gates": "CompactHashCheck=true,InitialCorruptCheck=true"}},
			v1beta3 + withArgs("{feature-gates: 'CompactHashCheck=true,InitialCorruptCheck=true'}"),
		},
		"empty keys": {
			v1beta3 + "apiServer:\netcd:\n  external:\n  local:\n", running(nil, "a"),
			v1beta3 + "apiServer: {extraArgs: {etcd-servers: a}}\netcd: {external: null, local: {imageTag: 3.6.5-0}}",
		},
	} {
		t.Run(name, func(t *testing.T) { aligns(t, configMap(test.config), test.to, test.want) })
	}
}

func TestAlignRestoresWhatAPlanOverrode(t *testing.T) {
	for name, test := range map[string]struct{ adopted, planned string }{
		"a map":   {v1beta3 + withArgs("{a: '1'}"), v1beta3 + withArgs("{a: '2', b: '2'}")},
		"a list":  {v1beta4 + withArgs("[{name: a, value: '1'}]"), v1beta4 + withArgs("[{name: a, value: '2'}, {name: b, value: '2'}]")},
		"nothing": {v1beta4 + noArgs, v1beta4 + withArgs("[{name: a, value: '2'}, {name: b, value: '2'}]")},
	} {
		t.Run(name, func(t *testing.T) {
			stored := configMap(test.adopted)
			aligns(t, stored, running(flags{"a": "2", "b": "2"}), test.planned)
			aligns(t, stored, running(nil), test.adopted)
			must.Equal(t, len(stored.Annotations), 0)
		})
	}
}

func TestAlignForgetsAFlagThatEndedOnItsAdoptedValue(t *testing.T) {
	adopted := v1beta3 + withArgs("{a: '1'}")
	stored := configMap(adopted)
	aligns(t, stored, running(flags{"a": "2"}), v1beta3+withArgs("{a: '2'}"))
	aligns(t, stored, running(flags{"a": "1"}), adopted)
	aligns(t, stored, running(nil), adopted)

	stored.Data["ClusterConfiguration"] = v1beta3 + withArgs("{a: by-hand}")
	leavesAlone(t, stored, running(nil))
}

func TestAlignReadsTheRecordOfTheFirstRelease(t *testing.T) {
	stored := configMap(v1beta3 + withArgs("{a: '2', b: '2', initial-cluster-state: existing}"))
	stored.Annotations = map[string]string{"etcdplan.dev/displaced-flags": `{"a":"1","b":null,"initial-cluster-state":null}`}
	hardened := running(flags{"a": "2", "b": "2"})
	hardened.CanBootstrap = false
	leavesAlone(t, stored, hardened)
	aligns(t, stored, running(nil), v1beta3+withArgs("{a: '1'}"))
}

func TestAlignRevertsSettings(t *testing.T) {
	const loopback, unpinned = "https://127.0.0.1:2379", "etcd: {local: {}}\n"
	servers := func(list string) string { return "apiServer: {extraArgs: {etcd-servers: '" + list + "'}}\n" }
	all, mirrored := cluster.KubeadmRevert{Image: true, Endpoints: true}, onImage("mirror/etcd:v3.6.5")
	for name, test := range map[string]struct {
		adopted string
		planned cluster.KubeadmSettings
		revert  cluster.KubeadmRevert
		want    string
	}{
		"the version":               {unpinned, running(nil), all, unpinned},
		"a repository":              {unpinned, mirrored, all, unpinned},
		"a former repository":       {"etcd: {local: {imageRepository: old}}", mirrored, all, "etcd: {local: {imageRepository: old}}"},
		"not another minor":         {unpinned, running(nil), cluster.KubeadmRevert{Endpoints: true}, noArgs},
		"not a person's pin":        {"etcd: {local: {imageTag: 3.5.21-0}}", running(nil), all, noArgs},
		"the endpoints":             {noArgs, running(nil, "a", "b"), all, noArgs + "apiServer: {}"},
		"former endpoints":          {noArgs + servers("proxy"), running(nil, "a", "b"), all, noArgs + servers("proxy")},
		"not a person's endpoints":  {noArgs + servers("a,b"), running(nil), all, noArgs + servers("a,b")},
		"a list of unknown origin":  {noArgs + servers("a,b"), running(nil, "a", "b"), all, noArgs + servers(loopback+",a,b")},
		"a list that a spare needs": {noArgs, running(nil, "a", "b"), cluster.KubeadmRevert{}, noArgs + servers(loopback+",a,b")},
		"such a list on IPv6":       {noArgs, running(nil, "https://[fd00::1]:2379"), cluster.KubeadmRevert{}, noArgs + servers("https://[::1]:2379,https://[fd00::1]:2379")},
	} {
		t.Run(name, func(t *testing.T) {
			stored := configMap(v1beta3 + test.adopted)
			must.Have(kubeadm.Align(stored, &test.planned, nil))(t)
			must.Have(kubeadm.Align(stored, nil, &test.revert))(t)
			holds(t, stored, v1beta3+test.want)
			must.Equal(t, must.Have(kubeadm.Align(stored, nil, &test.revert))(t), false)
		})
	}
}

func TestAlignNamesWhatItCannotRead(t *testing.T) {
	annotated := configMap(v1beta4)
	annotated.Annotations = map[string]string{"etcdplan.dev/displaced-flags": "{"}
	for want, stored := range map[string]*corev1.ConfigMap{
		"ClusterConfiguration:":        configMap("etcd: ["),
		"etcd.local":                   configMap("etcd: {local: yes}"),
		"etcdplan.dev/displaced-flags": annotated,
	} {
		if changed, err := kubeadm.Align(stored, new(running(nil)), nil); changed || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Align = %t, %v; want an error with %q", changed, err, want)
		}
	}
}

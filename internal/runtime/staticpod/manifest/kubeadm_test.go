package manifest_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

func takeOver(legacy corev1.Container, etcdVersion string) ([]byte, error) {
	legacy.Image = "mirror/etcd:v" + etcdVersion
	return manifest.FromLegacy(manifest.Find(podOf(legacy), manifest.Etcd), manifest.Member{
		Name: "one", PeerURL: "https://[2001:db8::1]:2380", ClientURL: "https://[2001:db8::1]:2379",
		Version: version.Of(etcdVersion), DataDir: "/var/lib/etcd", PKIDir: "/pki",
	})
}

func successor(t *testing.T, legacy corev1.Container, etcdVersion string) *manifest.Program {
	t.Helper()
	content, err := takeOver(legacy, etcdVersion)
	if err != nil {
		t.Fatal(err)
	}
	return etcdIn(t, string(content))
}

func TestFromLegacyWritesWhatKubeadmWould(t *testing.T) {
	legacy := withEnv(script(`export ETCD_QUOTA_BACKEND_BYTES=8589934592 ETCD_NAME=$(hostname)
exec /opt/etcd --data-dir /data --initial-cluster "$PEERS" --cert-file /ssl/etcd.pem \
  --listen-client-urls "https://$IP:2379" --listen-peer-urls 'https://[2001:db8::1]:2380' \
  --heartbeat-interval 250 >> /var/log/etcd.log 2>&1`), "GOGC=50", "ETCD_QUOTA_BACKEND_BYTES=1", "ETCD_INITIAL_CLUSTER_STATE=new")
	legacy.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("8Gi")}

	got := successor(t, legacy, "3.6.5")
	must.Equal(t, got.Container.Command, []string{
		"/opt/etcd",
		"--advertise-client-urls=https://[2001:db8::1]:2379", "--cert-file=/pki/server.crt", "--client-cert-auth=true",
		"--data-dir=/var/lib/etcd", "--heartbeat-interval=250", "--initial-advertise-peer-urls=https://[2001:db8::1]:2380",
		"--key-file=/pki/server.key", "--listen-client-urls=https://0.0.0.0:2379", "--listen-peer-urls=https://[2001:db8::1]:2380",
		"--name=one", "--peer-cert-file=/pki/peer.crt", "--peer-client-cert-auth=true", "--peer-key-file=/pki/peer.key",
		"--peer-trusted-ca-file=/pki/ca.crt", "--trusted-ca-file=/pki/ca.crt", "--listen-metrics-urls=http://127.0.0.1:2381",
	})
	must.Equal(t, got.Container.Env, []corev1.EnvVar{{Name: "GOGC", Value: "50"}, {Name: "ETCD_QUOTA_BACKEND_BYTES", Value: "8589934592"}})
	must.Equal(t, got.Container.Image, "mirror/etcd:v3.6.5")
	must.Equal(t, got.Container.Resources, legacy.Resources)
	must.Equal(t, got.Pod.Namespace+"/"+got.Pod.Name, "kube-system/etcd")
	must.Equal(t, got.Pod.Labels, flags{"component": "etcd", "tier": "control-plane"})
	must.Equal(t, got.Pod.Annotations, flags{"kubeadm.kubernetes.io/etcd.advertise-client-urls": "https://[2001:db8::1]:2379"})
	must.Equal(t, got.HostPath("/pki/ca.crt"), "/pki/ca.crt")
	must.Equal(t, got.KeepsDataIn("/var/lib/etcd") && got.HoldsClientPort() && got.ServesProbes(), true)
}

func TestFromLegacyListensForProbes(t *testing.T) {
	for before, want := range map[string]string{
		"http://0.0.0.0:2381":    "http://0.0.0.0:2381",
		"http://0.0.0.0:9379":    "http://0.0.0.0:9379,http://127.0.0.1:2381",
		"http://192.0.2.11:2381": "http://192.0.2.11:2381,http://127.0.0.1:2381",
	} {
		must.Equal(t, successor(t, withEnv(runs("etcd"), "ETCD_LISTEN_METRICS_URLS="+before), "3.6.5").Flags[manifest.MetricsFlag], want)
	}
}

func TestFromLegacyProbesWhatTheVersionServes(t *testing.T) {
	for etcdVersion, want := range map[string]string{"3.5.10": "/health?exclude=NOSPACE&serializable=true", "3.5.11": "/livez"} {
		must.Equal(t, successor(t, runs("etcd"), etcdVersion).Container.LivenessProbe.HTTPGet.Path, want)
	}
}

func TestFromLegacyRejectsWhatItWouldLose(t *testing.T) {
	for text, want := range map[string]string{
		"exec etcd --quota-backend-bytes=$QUOTA":               "computes --quota-backend-bytes",
		"exec etcd --log-level `cat /level`":                   "computes --log-level",
		"ETCD_LOG_LEVEL=$LEVEL exec etcd":                      "computes ETCD_LOG_LEVEL",
		"exec etcd --name=a $EXTRA_ARGS":                       "takes flags from $EXTRA_ARGS",
		"exec etcd --wal-dir=/wal":                             "outside the data directory, in /wal",
		"exec etcd --listen-metrics-urls=https://0.0.0.0:2381": "take the port",
	} {
		_, err := takeOver(script(text), "3.6.5")
		failsWith(t, err, want)
	}
}

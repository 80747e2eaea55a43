package kubeadm_test

import (
	"testing"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

func at(etcdVersion string, declared flags) cluster.KubeadmSettings {
	return cluster.KubeadmSettings{Version: etcdVersion, Image: "registry.k8s.io/etcd:" + etcdVersion + "-0", Flags: declared, CanBootstrap: true}
}

func under(kubernetes, local string) string {
	return v1beta3 + "kubernetesVersion: " + kubernetes + "\netcd: {local: {" + local + "}}\n"
}

func TestAlignPinsOnlyWhatThisKubeadmAndTheNextCanStart(t *testing.T) {
	for _, test := range []struct{ kubernetes, etcd, want string }{
		{"v1.33.4", "3.5.36", "imageTag: 3.5.36-0"},
		{"v1.33.4", "3.6.17", "imageTag: 3.6.17-0"},
		{"v1.33.4", "3.7.4", ""},
		{"v1.34.3", "3.5.36", "imageTag: 3.5.36-0"},
		{"v1.34.3", "3.7.4", "imageTag: 3.7.4-0"},
		{"v1.35.0", "3.5.36", ""},
		{"v1.35.0", "3.5.21", "imageTag: 3.5.21-0"},
		{"v1.36.0", "3.5.36", "imageTag: 3.6.17-0"},
		{"v1.37.0-rc.1", "3.6.17", "imageTag: 3.6.17-0"},
		{"stable", "3.7.4", "imageTag: 3.7.4-0"},
	} {
		t.Run(test.etcd+" under "+test.kubernetes, func(t *testing.T) {
			aligns(t, configMap(under(test.kubernetes, "imageTag: 3.5.1-0")), at(test.etcd, nil), under(test.kubernetes, test.want))
		})
	}
}

func TestAlignSpellsFlagsForTheEtcdThatKubeadmStarts(t *testing.T) {
	const pinned = "imageTag: 3.6.17-0, extraArgs: "
	tuned := at("3.6.17", flags{"feature-gates": "A=true,InitialCorruptCheck=true", "watch-progress-notify-interval": "1s"})
	for _, test := range []struct {
		kubernetes string
		running    cluster.KubeadmSettings
		want       string
	}{
		{"v1.32.9", tuned, pinned + "{feature-gates: A=true, experimental-initial-corrupt-check: 'true', experimental-watch-progress-notify-interval: 1s}"},
		{"v1.33.4", tuned, pinned + "{feature-gates: A=true, experimental-initial-corrupt-check: 'true'}"},
		{"v1.33.4", at("3.6.17", flags{"feature-gates": "InitialCorruptCheck=false"}), pinned + "{feature-gates: '', experimental-initial-corrupt-check: 'false'}"},
		{"v1.34.3", tuned, pinned + "{feature-gates: 'A=true,InitialCorruptCheck=true', watch-progress-notify-interval: 1s}"},
		{"v1.35.0", at("3.5.36", flags{"experimental-watch-progress-notify-interval": "1s"}), "extraArgs: {watch-progress-notify-interval: 1s}"},
	} {
		t.Run(test.kubernetes, func(t *testing.T) {
			aligns(t, configMap(under(test.kubernetes, "")), test.running, under(test.kubernetes, test.want))
		})
	}
}

func TestAFlagThatNoSpellingSuitsReturnsAfterTheUpgrade(t *testing.T) {
	stored := configMap(under("v1.33.4", "extraArgs: {experimental-watch-progress-notify-interval: 1s}"))
	aligns(t, stored, at("3.6.17", nil), under("v1.33.4", "imageTag: 3.6.17-0"))
	stored.Data["ClusterConfiguration"] = under("v1.34.3", "imageTag: 3.6.17-0")
	aligns(t, stored, at("3.6.17", nil), under("v1.34.3", "imageTag: 3.6.17-0, extraArgs: {watch-progress-notify-interval: 1s}"))
}

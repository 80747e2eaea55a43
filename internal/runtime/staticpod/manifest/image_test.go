package manifest_test

import (
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func TestImage(t *testing.T) {
	for _, test := range []struct{ reference, version, at, tagged string }{
		{"registry.k8s.io/etcd:3.6.5-2", "3.6.5", "registry.k8s.io/etcd:3.7.4-0", "registry.k8s.io/etcd:3.6.5-2"},
		{"mirror:5000/etcd:v3.5.21", "3.5.21", "mirror:5000/etcd:v3.7.4", "mirror:5000/etcd:v3.5.21"},
		{"etcd:v3.6.5-arm64", "3.6.5", "etcd:v3.7.4-arm64", "etcd:v3.6.5-arm64"},
		{"etcd:3.6.5@sha256:ab", "3.6.5", "etcd:3.7.4", "etcd:3.6.5@sha256:ab"},
		{"mirror:5000/etcd@sha256:ab", "", "mirror:5000/etcd:3.7.4-0", "mirror:5000/etcd:3.7.4-0@sha256:ab"},
		{"mirror:5000/etcd", "", "mirror:5000/etcd:3.7.4-0", "mirror:5000/etcd"},
		{"etcd:latest", "", "etcd:3.7.4-0", "etcd:latest"},
	} {
		t.Run(test.reference, func(t *testing.T) {
			image := manifest.ParseImage(test.reference)
			equal(t, image.String(), test.reference)
			equal(t, image.Version().String(), test.version)
			equal(t, image.At("3.7.4").String(), test.at)
			equal(t, image.Tagged("3.7.4").String(), test.tagged)
		})
	}
}

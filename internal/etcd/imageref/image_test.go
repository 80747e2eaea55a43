package imageref_test

import (
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/test/must"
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
			image := imageref.Parse(test.reference)
			must.Equal(t, image.String(), test.reference)
			must.Equal(t, image.Version().String(), test.version)
			must.Equal(t, image.At("3.7.4").String(), test.at)
			must.Equal(t, image.Tagged("3.7.4").String(), test.tagged)
		})
	}
}

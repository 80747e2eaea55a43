package apiserver

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/compatibility"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

// serveGroups serves /apis, which apiextensions-apiserver leaves to a cluster's aggregator.
func serveGroups(api *server.GenericAPIServer) {
	// The aggregated document follows the CRDs by itself; the older list does not.
	version := metav1.GroupVersionForDiscovery{
		GroupVersion: v1alpha1.GroupVersion.String(),
		Version:      v1alpha1.GroupVersion.Version,
	}
	api.DiscoveryGroupManager.AddGroup(metav1.APIGroup{
		Name:             v1alpha1.GroupVersion.Group,
		Versions:         []metav1.GroupVersionForDiscovery{version},
		PreferredVersion: version,
	})
	groups := aggregated.WrapAggregatedDiscoveryToHandler(api.DiscoveryGroupManager, api.AggregatedDiscoveryGroupManager, nil)
	api.Handler.NonGoRestfulMux.Unregister("/apis")
	api.Handler.NonGoRestfulMux.Handle("/apis", groups)
}

// releasedVersion reports a version that `kubectl version` can parse. The libraries
// hold a placeholder, which only Kubernetes' own build fills in.
type releasedVersion struct{ compatibility.EffectiveVersion }

// Info implements compatibility.EffectiveVersion.
func (v releasedVersion) Info() *apimachineryversion.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = "v" + v.BinaryVersion().WithPatch(0).String()
	return info
}

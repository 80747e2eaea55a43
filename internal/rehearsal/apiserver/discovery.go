package apiserver

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server"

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

// serveNamespaces says that every namespace exists. When an object is missing, kubectl
// looks up its namespace, and would report that as missing instead.
func serveNamespaces(api *server.GenericAPIServer) {
	const prefix = "/api/v1/namespaces/"
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+prefix+"{name}", func(w http.ResponseWriter, r *http.Request) {
		responsewriters.WriteRawJSON(http.StatusOK, corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: metav1.ObjectMeta{Name: r.PathValue("name")},
			Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
		}, w)
	})
	api.Handler.NonGoRestfulMux.HandlePrefix(prefix, mux)
}

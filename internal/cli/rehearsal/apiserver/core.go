package apiserver

import (
	"net/http"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server"
)

// serveCoreGroup serves the parts of /api that kubectl needs. kubectl knows the kind List only if it discovers v1.
// When an object is missing, kubectl also looks up the namespace, and would report the namespace as missing instead.
func serveCoreGroup(api *server.GenericAPIServer) {
	namespaces := metav1.APIResource{Name: "namespaces", SingularName: "namespace", Kind: "Namespace", Verbs: []string{"get"}}
	api.AggregatedLegacyDiscoveryGroupManager.AddGroupVersion("", apidiscoveryv2.APIVersionDiscovery{
		Version:   "v1",
		Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent,
		Resources: []apidiscoveryv2.APIResourceDiscovery{{
			Resource:         namespaces.Name,
			SingularResource: namespaces.SingularName,
			ResponseKind:     &metav1.GroupVersionKind{Version: "v1", Kind: namespaces.Kind},
			Scope:            apidiscoveryv2.ScopeCluster,
			Verbs:            namespaces.Verbs,
		}},
	})

	mux := http.NewServeMux()
	mux.Handle("GET /api", aggregated.WrapAggregatedDiscoveryToHandler(
		serveJSON(metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}}),
		api.AggregatedLegacyDiscoveryGroupManager, nil))
	mux.Handle("GET /api/v1", serveJSON(metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{Kind: "APIResourceList"},
		GroupVersion: "v1",
		APIResources: []metav1.APIResource{namespaces},
	}))
	mux.HandleFunc("GET /api/v1/namespaces/{name}", serveNamespace)
	api.Handler.NonGoRestfulMux.Handle("/api", mux)
	api.Handler.NonGoRestfulMux.HandlePrefix("/api/", mux)
}

func serveNamespace(w http.ResponseWriter, r *http.Request) {
	responsewriters.WriteRawJSON(http.StatusOK, corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: r.PathValue("name")},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}, w)
}

func serveJSON(document any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { responsewriters.WriteRawJSON(http.StatusOK, document, w) }
}

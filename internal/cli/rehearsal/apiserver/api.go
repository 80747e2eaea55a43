package apiserver

import (
	"strings"

	"go.etcd.io/etcd/client/v3/kubernetes"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
)

// newAPI assembles an apiextensions-apiserver that needs no other API server. Its
// controllers call it back through loopback.
func newAPI(loopback *rest.Config, etcd *kubernetes.Client) (*server.GenericAPIServer, error) {
	generic := server.NewRecommendedConfig(extensions.Codecs)
	generic.LoopbackClientConfig = loopback
	generic.ExternalAddress = strings.TrimPrefix(loopback.Host, "https://")
	generic.EffectiveVersion = releasedVersion{compatibility.DefaultBuildEffectiveVersion()}
	generic.MergedResourceConfig = extensions.DefaultAPIResourceConfigSource()
	generic.RESTOptionsGetter = etcdStorage{etcd, extensions.Codecs.LegacyCodec(apiextensionsv1.SchemeGroupVersion)}
	generic.AdmissionControl = backdater{}
	generic.EnableProfiling = false
	generic.Authentication.Authenticator = authenticatorfactory.NewFromTokens(
		map[string]*user.DefaultInfo{loopback.BearerToken: {Name: name}}, nil)
	generic.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	// This hook exits the process if the server stops early. InstallCRDs waits instead.
	generic.DisabledPostStartHooks.Insert("crd-informer-synced")

	// Server-side apply and `kubectl explain` need OpenAPI version 3. Older clients need version 2.
	namer := openapinamer.NewDefinitionNamer(extensions.Scheme)
	generic.OpenAPIConfig = server.DefaultOpenAPIConfig(openapi.GetOpenAPIDefinitions, namer)
	generic.OpenAPIV3Config = server.DefaultOpenAPIV3Config(openapi.GetOpenAPIDefinitions, namer)

	config := extensions.Config{GenericConfig: generic, ExtraConfig: extensions.ExtraConfig{
		CRDRESTOptionsGetter: etcdStorage{etcd, unstructured.UnstructuredJSONScheme},
		MasterCount:          1, // with more, establishing a CRD waits five seconds
		ServiceResolver:      webhook.NewDefaultServiceResolver(),
	}}
	crds, err := config.Complete().New(server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	serveGroups(crds.GenericAPIServer)
	serveCoreGroup(crds.GenericAPIServer)
	return crds.GenericAPIServer, nil
}

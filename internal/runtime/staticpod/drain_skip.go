package staticpod

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=list
// +kubebuilder:rbac:groups=apiregistration.k8s.io,resources=apiservices,verbs=list
// +kubebuilder:rbac:groups="",resources=services,verbs=get
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list

// replacingKinds are the controllers that create a new pod for each evicted pod. A Job is not among them, because
// it counts an eviction as a failure. The behaviour of an operator is unknown.
var replacingKinds = []string{"apps/v1 ReplicaSet", "apps/v1 StatefulSet", "v1 ReplicationController"}

var clusterDNS = client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-dns"}

// lossByEviction says what an eviction of the pod would lose, or returns "" if it would lose nothing.
func lossByEviction(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
		return "no controller would create it again"
	case !slices.Contains(replacingKinds, owner.APIVersion+" "+owner.Kind):
		return fmt.Sprintf("its %s may not create it again", owner.Kind)
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil || volume.Ephemeral != nil || (volume.CSI != nil && (volume.CSI.ReadOnly == nil || !*volume.CSI.ReadOnly)) {
			return fmt.Sprintf("its volume %s would be deleted", volume.Name)
		}
	}
	return ""
}

// backend is a webhook or an aggregated API, without which requests to the API server fail. Those include the
// requests that end a drain, and the requests that would create the backend's pods again.
type backend struct {
	// reason is reported for each pod that is not evicted because it serves this backend.
	reason  string
	service client.ObjectKey
	// anywhere is true if only the backend's URL is known, so that any pod might serve it.
	anywhere bool
}

// skipUnsafePods sets a blocker on each pod that a best-effort drain must not evict.
func skipUnsafePods(ctx context.Context, api client.Reader, pods map[types.UID]*eviction) error {
	backends, err := webhookBackends(ctx, api)
	if err != nil {
		return err
	}
	aggregated, err := aggregatedBackends(ctx, api)
	if err != nil {
		return err
	}
	if backends = append(backends, aggregated...); len(backends) > 0 {
		backends = append(backends, backend{reason: "a webhook or an aggregated API may need the cluster's DNS", service: clusterDNS})
	}

	for _, e := range pods {
		e.blocker = lossByEviction(&e.pod)
	}
	for _, b := range backends {
		serves, err := b.servedBy(ctx, api)
		if err != nil {
			return err
		}
		for _, e := range pods {
			if e.blocker == "" && serves(&e.pod) {
				e.blocker = b.reason
			}
		}
	}
	return nil
}

// webhookBackends returns the backends of the webhooks that fail closed.
func webhookBackends(ctx context.Context, api client.Reader) (backends []backend, err error) {
	add := func(name string, policy *admissionv1.FailurePolicyType, to admissionv1.WebhookClientConfig, rules []admissionv1.RuleWithOperations) {
		if policy != nil && *policy == admissionv1.Ignore {
			return
		}
		if service, known := serviceOf(to); known {
			backends = append(backends, backend{reason: "it serves the webhook " + name, service: service})
		} else if slices.ContainsFunc(rules, interceptsAStep) {
			backends = append(backends, backend{reason: "it may serve the webhook " + name + ", which has only a URL", anywhere: true})
		}
	}

	var validating admissionv1.ValidatingWebhookConfigurationList
	if err := api.List(ctx, &validating); err != nil {
		return nil, err
	}
	for _, configuration := range validating.Items {
		for _, hook := range configuration.Webhooks {
			add(hook.Name, hook.FailurePolicy, hook.ClientConfig, hook.Rules)
		}
	}
	var mutating admissionv1.MutatingWebhookConfigurationList
	if err := api.List(ctx, &mutating); err != nil {
		return nil, err
	}
	for _, configuration := range mutating.Items {
		for _, hook := range configuration.Webhooks {
			add(hook.Name, hook.FailurePolicy, hook.ClientConfig, hook.Rules)
		}
	}
	return backends, nil
}

// serviceOf returns a webhook's Service, which it also recognises from a DNS name in the webhook's URL.
func serviceOf(to admissionv1.WebhookClientConfig) (client.ObjectKey, bool) {
	if to.Service != nil {
		return client.ObjectKey{Namespace: to.Service.Namespace, Name: to.Service.Name}, true
	}
	if address, err := url.Parse(*to.URL); err == nil { // the API server requires one of the two
		if parts := strings.Split(address.Hostname(), "."); len(parts) > 2 && parts[2] == "svc" {
			return client.ObjectKey{Namespace: parts[1], Name: parts[0]}, true
		}
	}
	return client.ObjectKey{}, false
}

// interceptsAStep reports whether a webhook's rule matches a write that is needed to finish a step, or to create
// an evicted pod again.
func interceptsAStep(rule admissionv1.RuleWithOperations) bool {
	covers := func(group, resource string) bool {
		return (slices.Contains(rule.APIGroups, "*") || slices.Contains(rule.APIGroups, group)) &&
			slices.ContainsFunc(rule.Resources, func(r string) bool { return strings.HasPrefix(r, "*") || strings.HasPrefix(r, resource) })
	}
	return covers("", "nodes") || covers("", "pods") || covers("", "configmaps") || covers("coordination.k8s.io", "leases") || covers(v1.GroupVersion.Group, "etcd")
}

func aggregatedBackends(ctx context.Context, api client.Reader) (backends []backend, err error) {
	all := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIServiceList"}}
	if err := api.List(ctx, all); err != nil {
		return nil, err
	}
	for _, item := range all.Items {
		namespace, _, _ := unstructured.NestedString(item.Object, "spec", "service", "namespace")
		if name, _, _ := unstructured.NestedString(item.Object, "spec", "service", "name"); name != "" {
			backends = append(backends, backend{reason: "it serves the API " + item.GetName(), service: client.ObjectKey{Namespace: namespace, Name: name}})
		}
	}
	return backends, nil
}

// servedBy returns a function that reports whether a pod serves the backend. It uses the Service's selector, which
// also matches a pod that is not yet an endpoint. If the Service has no selector, it uses the EndpointSlices.
func (b backend) servedBy(ctx context.Context, api client.Reader) (func(*corev1.Pod) bool, error) {
	if b.anywhere {
		return func(*corev1.Pod) bool { return true }, nil
	}
	var service corev1.Service
	if err := api.Get(ctx, b.service, &service); apierrors.IsNotFound(err) {
		return func(*corev1.Pod) bool { return false }, nil
	} else if err != nil {
		return nil, err
	}
	if len(service.Spec.Selector) > 0 {
		selector := labels.SelectorFromSet(service.Spec.Selector)
		return func(pod *corev1.Pod) bool {
			return pod.Namespace == service.Namespace && selector.Matches(labels.Set(pod.Labels))
		}, nil
	}

	var all discoveryv1.EndpointSliceList
	err := api.List(ctx, &all, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name})
	var addresses []string
	for _, slice := range all.Items {
		for _, endpoint := range slice.Endpoints {
			addresses = append(addresses, endpoint.Addresses...)
		}
	}
	return func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool { return slices.Contains(addresses, ip.IP) })
	}, err
}

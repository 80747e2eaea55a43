package v1alpha1

import (
	"k8s.io/apimachinery/pkg/runtime"
)

// Pods holds the settings for members that run as ordinary pods.
//
// +structType=atomic
type Pods struct {
	// Storage describes each member's PVC. A change restarts no member.
	// +kubebuilder:default={}
	// +optional
	Storage Storage `json:"storage,omitzero"`

	// Template is part of a pod template for the members. A change restarts the members. etcdplan rejects every
	// field except these:
	// - metadata: labels and annotations.
	// - spec: nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName, schedulerName,
	//   runtimeClassName, imagePullSecrets and dnsConfig.
	// - spec.securityContext: runAsUser, runAsGroup and fsGroup.
	// - The container named etcd: resources, imagePullPolicy, and env with plain values, except ETCD_* and PATH.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +nullable
	// +optional
	Template *runtime.RawExtension `json:"template,omitempty"`

	// TLS configures the certificates of the members. By default, etcdplan creates a CA for the cluster.
	// +nullable
	// +optional
	TLS TLS `json:"tls,omitzero"`
}

// Storage describes a member's PVC.
type Storage struct {
	// Size is the size of each member's PVC. You can raise the size, but never lower it. The default is 8Gi.
	// +kubebuilder:default="8Gi"
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')",message="must be a size with a unit of Mi, Gi, Ti, M, G or T, such as 8Gi"
	// +optional
	Size string `json:"size,omitempty"`

	// ClassName is the StorageClass for the PVCs of new members. By default, they use the default StorageClass.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a StorageClass; leave it out for the default one"
	// +optional
	ClassName string `json:"className,omitempty"`
}

// TLS configures the certificates of members in pods.
type TLS struct {
	// SecretRef names a Secret in the plan's namespace with your own CA, as tls.crt and tls.key. If the Secret has
	// a ca.crt, the members trust that too. By default, etcdplan creates a CA for the cluster.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`

	// ExtraSANs are more DNS names and IP addresses for the members' certificate. List any other name by which
	// clients reach the members.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^(([*][.])?[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$')",message="must be a DNS name or an IP address, with no scheme or port"
	// +listType=atomic
	// +nullable
	// +optional
	ExtraSANs []string `json:"extraSANs,omitempty"`
}

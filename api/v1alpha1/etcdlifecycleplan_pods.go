package v1alpha1

import (
	"k8s.io/apimachinery/pkg/runtime"
)

// Pods selects the pod runtime.
//
// +structType=atomic
type Pods struct {
	// Storage is each member's volume.
	// +kubebuilder:default={}
	// +optional
	Storage Storage `json:"storage,omitzero"`

	// Template is part of a pod template, for resources, placement, labels and the like.
	// A change to it is rolled out. What the members' safety rests on is refused.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +nullable
	// +optional
	Template *runtime.RawExtension `json:"template,omitempty"`

	// TLS governs the certificates.
	// +nullable
	// +optional
	TLS TLS `json:"tls,omitzero"`
}

// Storage describes a member's volume.
type Storage struct {
	// Size can be raised, and never lowered.
	// +kubebuilder:default="8Gi"
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')",message="must be a size with a unit of Mi, Gi, Ti, M, G or T, such as 8Gi"
	// +optional
	Size string `json:"size,omitempty"`

	// ClassName is the StorageClass of new members' volumes. The default is the cluster's.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a StorageClass; leave it out for the default one"
	// +optional
	ClassName string `json:"className,omitempty"`
}

// TLS governs the certificates of members in pods.
type TLS struct {
	// SecretRef names a Secret with your own CA, as tls.crt and tls.key. Its ca.crt, if
	// any, is trusted too. The default is a CA made for this cluster.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`

	// ExtraSANs are further DNS names and IP addresses by which clients reach the members.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^(([*][.])?[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$')",message="must be a DNS name or an IP address, with no scheme or port"
	// +listType=atomic
	// +nullable
	// +optional
	ExtraSANs []string `json:"extraSANs,omitempty"`
}

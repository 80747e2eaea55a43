package v1alpha1

// Bootstrap says where the cluster comes from.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="!(has(self.join) && has(self.snapshot))",message="join and snapshot exclude each other; remove one"
type Bootstrap struct {
	// Join names a running cluster to migrate from. etcdplan adds the plan's members to that cluster, and then
	// removes the old members.
	// +nullable
	// +optional
	Join *Join `json:"join,omitempty"`

	// Snapshot is a backup in a bucket, from which etcdplan restores a new cluster. It is only for spec.pods.
	// +nullable
	// +optional
	Snapshot *Bucket `json:"snapshot,omitempty"`
}

// Join names a running cluster to migrate from.
type Join struct {
	// Endpoints are client URLs of the running cluster's members. Each URL needs https and a port.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=9
	// +kubebuilder:validation:items:MaxLength=300
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^https://([A-Za-z0-9.-]+|\\\\[[0-9A-Fa-f:.]+\\\\]):[0-9]{1,5}$')",message="must be a client URL with https and a port, such as https://192.0.2.10:2379"
	// +listType=atomic
	// +required
	Endpoints []string `json:"endpoints"`

	// SecretRef names a Secret in the plan's namespace with ca.crt, tls.crt and tls.key for the running cluster's
	// members. Set it if those members do not accept the client certificate that etcdplan uses for the plan's own
	// members.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`
}

// SecretReference names a Secret in the plan's namespace.
type SecretReference struct {
	// Name is the name of a Secret in the plan's namespace.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a Secret in the plan's namespace"
	// +required
	Name string `json:"name"`
}

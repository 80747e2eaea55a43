package v1alpha1

// Bootstrap says where the cluster comes from.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="!(has(self.join) && has(self.snapshot))",message="join and snapshot exclude each other; remove one"
type Bootstrap struct {
	// Join takes over from a running cluster, whose members are temporary.
	// +nullable
	// +optional
	Join *Join `json:"join,omitempty"`

	// Snapshot is the object to restore a cluster in pods from.
	// +nullable
	// +optional
	Snapshot *Bucket `json:"snapshot,omitempty"`
}

// Bucket is a place in an S3-compatible store.
type Bucket struct {
	// URL is s3://BUCKET/PATH, with endpoint, region and use_path_style as its query.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +required
	URL string `json:"url"`

	// SecretRef names a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ca.crt
	// if the store has a private CA, and HTTPS_PROXY if it is reached through a proxy.
	// +required
	SecretRef SecretReference `json:"secretRef"`
}

// Join names a running cluster.
type Join struct {
	// Endpoints are client URLs of its members.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=9
	// +kubebuilder:validation:items:MaxLength=300
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^https://([A-Za-z0-9.-]+|\\\\[[0-9A-Fa-f:.]+\\\\]):[0-9]{1,5}$')",message="must be a client URL with https and a port, such as https://192.0.2.10:2379"
	// +listType=atomic
	// +required
	Endpoints []string `json:"endpoints"`

	// SecretRef names a Secret with ca.crt, tls.crt and tls.key for those members, where
	// they do not take the cluster's own client certificates.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`
}

// SecretReference names a Secret in the plan's namespace.
type SecretReference struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a Secret in the plan's namespace"
	// +required
	Name string `json:"name"`
}

// Snapshots governs the snapshot taken before each version change.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="has(self.url) == has(self.secretRef)",message="url and secretRef go together; give both, or neither to keep snapshots beside a member's data"
type Snapshots struct {
	// URL is s3://BUCKET/PREFIX, with endpoint, region and use_path_style as its query.
	// Without it, snapshots stay beside a member's data.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=900
	// +optional
	URL string `json:"url,omitempty"`

	// SecretRef names a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ca.crt
	// if the store has a private CA, and HTTPS_PROXY if it is reached through a proxy.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`

	// Keep is how many snapshots stay on each host or volume, and how many of this cluster's in the bucket.
	// +kubebuilder:default=5
	// +kubebuilder:validation:XValidation:rule="self >= 1",message="must be at least 1, since a version change needs its snapshot"
	// +optional
	Keep int32 `json:"keep,omitempty"`
}

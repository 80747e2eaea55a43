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

	// Snapshot is an object in a bucket, from which etcdplan restores a new cluster. It is only for spec.pods.
	// +nullable
	// +optional
	Snapshot *Bucket `json:"snapshot,omitempty"`
}

// Bucket is a location in an S3-compatible store, with its credentials.
type Bucket struct {
	// URL is the location, as s3://BUCKET/PATH. The URL's query may set endpoint, region and use_path_style.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +required
	URL string `json:"url"`

	// SecretRef names a Secret in the plan's namespace with the bucket's credentials: AWS_ACCESS_KEY_ID and
	// AWS_SECRET_ACCESS_KEY. Add ca.crt if the store has a private CA, and HTTPS_PROXY if the store is reached
	// through a proxy.
	// +required
	SecretRef SecretReference `json:"secretRef"`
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

// Snapshots configures the snapshot that etcdplan takes before each version change.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="has(self.url) == has(self.secretRef)",message="url and secretRef go together; give both, or neither to keep snapshots beside a member's data"
type Snapshots struct {
	// URL is the bucket for snapshots, as s3://BUCKET/PREFIX. The URL's query may set endpoint, region and
	// use_path_style. Set it together with secretRef. By default, a snapshot stays beside a member's data.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=900
	// +optional
	URL string `json:"url,omitempty"`

	// SecretRef names a Secret in the plan's namespace with the bucket's credentials: AWS_ACCESS_KEY_ID and
	// AWS_SECRET_ACCESS_KEY. Add ca.crt if the store has a private CA, and HTTPS_PROXY if the store is reached
	// through a proxy.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`

	// Keep is how many snapshots stay on each node or volume, and how many of this cluster's snapshots stay in the
	// bucket. The default is 5.
	// +kubebuilder:default=5
	// +kubebuilder:validation:XValidation:rule="self >= 1",message="must be at least 1, since a version change needs its snapshot"
	// +optional
	Keep int32 `json:"keep,omitempty"`
}

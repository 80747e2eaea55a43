package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Certificates says when etcdplan replaces etcd's CA, and when the trust in the previous CA ends.
type Certificates struct {
	// CAIssuedAfter is a time in RFC 3339, such as 2027-01-09T02:04:00Z. etcdplan replaces a CA that is older, and
	// issues every certificate again with a new key. The time must not be in the future, and can stay in git.
	// +kubebuilder:validation:Format=date-time
	// +optional
	CAIssuedAfter string `json:"caIssuedAfter,omitempty"`

	// TrustPreviousCA says whether clients that have only the previous CA's files keep working after a rotation.
	// The default is true. False cuts those clients off, and no rotation starts while the field is false.
	// +kubebuilder:default=true
	// +optional
	TrustPreviousCA *bool `json:"trustPreviousCA,omitempty"`
}

// CAStatus describes etcd's CA.
type CAStatus struct {
	CA `json:",inline"`
	// Previous is the ID of the previous CA, while the members still trust that CA.
	// +optional
	Previous string `json:"previous,omitempty"`
}

// CA identifies a certificate authority.
type CA struct {
	// ID is the first 16 hexadecimal digits of the SHA-256 of the CA's public key.
	ID string `json:"id"`
	// IssuedAt is when the CA's certificate became valid.
	IssuedAt metav1.Time `json:"issuedAt"`
}

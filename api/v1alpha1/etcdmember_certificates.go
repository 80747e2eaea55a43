package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CAStage is one stage of a CA rotation on a node, or in the Secrets of a cluster in pods.
type CAStage string

// The stages, in their order. A member's configuration says which CAs its etcd trusts, so no stage changes that.
const (
	// CAPrepare gets the new CA, and changes no file that is in use.
	CAPrepare CAStage = "Prepare"
	// CAIssue issues every certificate from the new CA. The previous CA still vouches for the serving certificate.
	CAIssue CAStage = "Issue"
	// CARetire serves with a certificate for which only the new CA vouches.
	CARetire CAStage = "Retire"
	// CAForget deletes the CA that no member trusts any more.
	CAForget CAStage = "Forget"
)

// CARotation asks a node or a member's pod to reach a stage of a CA rotation. It can be repeated.
type CARotation struct {
	// Stage is the stage to reach.
	// - Prepare: get the new CA, and change no file that is in use.
	// - Issue: issue every certificate from the new CA. The previous CA still vouches for the serving certificate.
	// - Retire: serve with a certificate for which only the new CA vouches.
	// - Forget: delete the CA that no member trusts any more.
	Stage CAStage `json:"stage"`
	// CA is the ID of the new CA. If it is empty in the stage Prepare, the new CA is created here.
	// +optional
	CA string `json:"ca,omitempty"`
	// IssuedAfter is the plan's spec.certificates.caIssuedAfter.
	// +optional
	IssuedAfter *metav1.Time `json:"issuedAfter,omitempty"`
	// EncryptFor lists the status.certificates.recipient of each node that lacks the new CA.
	// +listType=atomic
	// +optional
	EncryptFor []string `json:"encryptFor,omitempty"`
	// Encrypted is the new CA with its key, which another node has encrypted for this node.
	// +optional
	Encrypted []byte `json:"encrypted,omitempty"`
}

// CertificatesStatus describes the CAs of a node or a member's pod. It contains no private key in the clear.
type CertificatesStatus struct {
	// CA is the CA that issues the certificates here.
	CA CA `json:"ca"`
	// Next is the CA that is ready to replace it.
	// +optional
	Next *CA `json:"next,omitempty"`
	// Previous is the ID of the CA that it has replaced, until that CA is forgotten.
	// +optional
	Previous string `json:"previous,omitempty"`
	// Stage is Issue or Retire once the files are as that stage of spec.caRotation requires.
	// +optional
	Stage CAStage `json:"stage,omitempty"`
	// Waiting says what you must do before the stage can be reached.
	// +optional
	Waiting string `json:"waiting,omitempty"`
	// Unproven says why a new connection does not show that etcd uses these files. It is set only during a rotation.
	// +optional
	Unproven string `json:"unproven,omitempty"`

	// Recipient is the public key to which another node encrypts the new CA. Its private key is only in the agent's memory.
	// +optional
	Recipient string `json:"recipient,omitempty"`
	// Encrypted holds the new CA with its key, encrypted for each recipient in spec.caRotation.encryptFor.
	// +optional
	Encrypted map[string][]byte `json:"encrypted,omitempty"`
}

// NewCA returns the ID of a rotation's new CA, or "" if only one CA is here.
func (c *CertificatesStatus) NewCA() string {
	switch {
	case c.Next != nil:
		return c.Next.ID
	case c.Previous != "":
		return c.CA.ID
	default:
		return ""
	}
}

// Holds reports whether both CAs of a rotation are here. The status may be nil.
func (c *CertificatesStatus) Holds(trustedCAs string) bool {
	switch {
	case c == nil:
		return false
	case c.Next != nil:
		return trustedCAs == BothCAs(c.CA.ID, c.Next.ID)
	default:
		return trustedCAs == BothCAs(c.Previous, c.CA.ID)
	}
}

// BothCAs returns the value of trustedCAs for the rotation from one CA to another.
func BothCAs(previous, next string) string { return previous + "," + next }

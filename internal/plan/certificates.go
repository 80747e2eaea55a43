package plan

import (
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const caIssuedAfter = "spec.certificates.caIssuedAfter"

// parseCertificates reads spec.certificates. A certificate's times are whole seconds, so a fraction is rounded up.
func (p *Plan) parseCertificates(spec v1.Certificates) {
	p.CutsOffPreviousCA = spec.TrustPreviousCA != nil && !*spec.TrustPreviousCA
	if moment, err := time.Parse(time.RFC3339, spec.CAIssuedAfter); err == nil {
		p.CAIssuedAfter = moment.Add(time.Second - 1).Truncate(time.Second).UTC()
	} else if spec.CAIssuedAfter != "" {
		p.certificateErrors = Invalid(caIssuedAfter, "must be a time in RFC 3339, such as 2027-01-09T02:04:00Z")
	}
}

// CertificateErrors checks spec.certificates.
func (p Plan) CertificateErrors(now time.Time) field.ErrorList {
	if p.CAIssuedAfter.After(now) {
		return Invalid(caIssuedAfter, "%s is in the future, so no CA could be newer; give a time that has passed", p.CAIssuedAfter.Format(time.RFC3339))
	}
	return p.certificateErrors
}

// certificateGoal returns what spec.certificates adds to a digest. It is empty for the defaults, so that stored digests stay valid.
func (p Plan) certificateGoal() []any {
	if p.CAIssuedAfter.IsZero() && !p.CutsOffPreviousCA {
		return nil
	}
	return []any{p.CAIssuedAfter, p.CutsOffPreviousCA}
}

// CutOffBy says who loses access to etcd when the trust in the previous CA ends. A review and the status use the same words.
func CutOffBy(p Plan) string {
	const others = "every client with a certificate of that CA, or with only that CA in its ca.crt, such as "
	if p.Runtime == RuntimePods {
		return others + "an application that has not reloaded the Secret " + p.Name + "-client since the rotation"
	}
	return others + "a monitoring or backup tool with a copy of a node's files from before the rotation"
}

package plan

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// parseRestore reads spec.bootstrap.snapshot. Of the encryption it keeps only the Secret, because a restore needs
// no recipient.
func (p *Plan) parseRestore(spec v1.Bucket, fallback *v1.Encryption) {
	const path = "spec.bootstrap.snapshot"
	encryption, errs := parseEncryption(path+".encryption", spec.Encryption)
	if encryption == nil || encryption.SecretRef == nil {
		encryption = fallback
	}
	if spec.Encryption = nil; encryption != nil && encryption.SecretRef != nil {
		spec.Encryption = &v1.Encryption{SecretRef: encryption.SecretRef}
	}

	_, notObject := bucketurl.ParseObject(spec.URL)
	if _, notPrefix := bucketurl.Parse(spec.URL); notObject != nil && notPrefix != nil {
		errs = append(errs, Invalid(path+".url", "%s", notPrefix)...)
	}
	if moment, err := time.Parse(time.RFC3339, spec.Time); err == nil {
		spec.Time = moment.UTC().Format(time.RFC3339Nano)
	} else if spec.Time != "" {
		errs = append(errs, Invalid(path+".time", "must be a time in RFC 3339, such as 2027-01-09T02:04:00Z")...)
	}
	p.Restore, p.restoreErrors = &spec, errs
}

// RestoreDigest identifies the data that a restore brings back. With no time and no revision, it is the hash of
// the URL alone, as stored records have it.
func RestoreDigest(source *v1.Bucket) string {
	if source.Time == "" && source.Revision == 0 {
		return Digest(source.URL)
	}
	return Digest([]any{source.URL, source.Time, source.Revision})
}

package snapshot

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// stampLayout is the format of the time in a name. Sorting such times as text sorts them by time.
const stampLayout = "20060102T150405.000Z"

// Name returns the name of a cluster's snapshot, for both a file and an object.
func Name(clusterID string, at time.Time) string {
	return clusterID + "-" + at.UTC().Format(stampLayout) + ".db"
}

// EncryptedSuffix ends the name of a snapshot that is encrypted with age.
const EncryptedSuffix = ".age"

// PlainName returns the name that a snapshot has without encryption.
func PlainName(name string) string { return strings.TrimSuffix(name, EncryptedSuffix) }

// ParseName parses a snapshot's name. ok is false unless Name could have produced the name.
func ParseName(name string) (clusterID string, at time.Time, ok bool) {
	clusterID, stamp, _ := strings.Cut(strings.TrimSuffix(name, ".db"), "-")
	at, err := time.Parse(stampLayout, stamp)
	_, notID := strconv.ParseUint(clusterID, 16, 64)
	if err != nil || notID != nil || name != Name(clusterID, at) {
		return "", time.Time{}, false
	}
	return clusterID, at, true
}

// IsOf reports whether name is a name that Name produces for this cluster.
func IsOf(clusterID, name string) bool {
	of, _, ok := ParseName(name)
	return ok && of == clusterID
}

// Surplus returns the oldest snapshots beyond keep. It never returns newest, even if a wrong clock has
// changed the order of the names, and it never returns a name that Name did not produce.
func Surplus(names []string, newest string, keep int) []string {
	taken := map[string]time.Time{}
	for _, name := range names {
		if _, at, ok := ParseName(name); ok && name != newest {
			taken[name] = at
		}
	}
	older := slices.SortedFunc(maps.Keys(taken), func(a, b string) int { return cmp.Or(taken[a].Compare(taken[b]), cmp.Compare(a, b)) })
	return older[:max(0, len(older)-max(keep-1, 0))]
}

// Owner returns a hash of the key of etcd's CA, which distinguishes clusters that have the same ID. Renewing
// the CA keeps the key. If authorityPEM is not a certificate, Owner returns "".
func Owner(authorityPEM []byte) string {
	block, _ := pem.Decode(authorityPEM)
	if block == nil {
		return ""
	}
	authority, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(authority.RawSubjectPublicKeyInfo))
}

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

// stampLayout sorts as text in the order of time.
const stampLayout = "20060102T150405.000Z"

// Name is that of a cluster's snapshot, as a file and as an object.
func Name(clusterID string, at time.Time) string {
	return clusterID + "-" + at.UTC().Format(stampLayout) + ".db"
}

// parseName reports whether Name could have given a name.
func parseName(name string) (clusterID string, at time.Time, ours bool) {
	clusterID, stamp, _ := strings.Cut(strings.TrimSuffix(name, ".db"), "-")
	at, err := time.Parse(stampLayout, stamp)
	_, notID := strconv.ParseUint(clusterID, 16, 64)
	return clusterID, at, err == nil && notID == nil && name == Name(clusterID, at)
}

// IsOf reports whether Name could have given a name to one of the cluster's snapshots.
func IsOf(clusterID, name string) bool {
	of, _, ours := parseName(name)
	return ours && of == clusterID
}

// Surplus are the oldest snapshots beyond keep. The newest is never among them, whatever the
// clock did to the order of the names, and neither is a file that Name did not name.
func Surplus(names []string, newest string, keep int) []string {
	taken := map[string]time.Time{}
	for _, name := range names {
		if _, at, ours := parseName(name); ours && name != newest {
			taken[name] = at
		}
	}
	older := slices.SortedFunc(maps.Keys(taken), func(a, b string) int { return cmp.Or(taken[a].Compare(taken[b]), cmp.Compare(a, b)) })
	return older[:max(0, len(older)-max(keep-1, 0))]
}

// Owner tells clusters of one ID apart, by the key of etcd's CA, which a renewal keeps. It is ""
// for anything but a certificate.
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

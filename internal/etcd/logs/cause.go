package logs

import "strings"

// Cause is a kind of reason for which etcd exits.
type Cause int

// The causes.
const (
	OtherCause Cause = iota
	// Signalled means that another program has told etcd to stop.
	Signalled
	DiskFull
	BadFlags
	PortInUse
	// FileUnusable means that a file, such as a certificate, is missing or may not be opened.
	FileUnusable
	// Removed means that the cluster no longer has the member.
	Removed
	// NoData means that etcd has started on an empty data directory, and could not join its cluster.
	NoData
	// Damaged means that etcd cannot read its database or its write-ahead log, or that its data differs from its peers'.
	Damaged
)

// phrases are searched in order. A full disk, for example, also fails in the database.
var phrases = []struct {
	cause Cause
	anyOf []string
}{
	{Signalled, []string{"received signal"}},
	{DiskFull, []string{"no space left on device", "disk quota exceeded"}},
	{PortInUse, []string{"address already in use"}},
	{BadFlags, []string{"flag provided but not defined", "for flag -", "failed to verify flags", "conflicting environment variable"}},
	{Removed, []string{"permanently removed from the cluster"}},
	{FileUnusable, []string{"permission denied", "operation not permitted", "read-only file system"}},
	// etcd's errors about its log begin with the word "wal:". A path that ends in wal says nothing of damage.
	{Damaged, []string{"invalid database", "snapshot file doesn't exist", "in its database", "crc mismatch", "failed to find database snapshot file", "data inconsistency", " wal: ", `"wal: `}},
	{FileUnusable, []string{"no such file or directory", "tls: failed to find", "tls: private key"}},
}

// CauseOf classifies a TerminationMessage.
func CauseOf(message string) Cause {
	if LogIsEmpty(message) || JoinedWithoutData(message) {
		return NoData
	}
	for _, known := range phrases {
		for _, phrase := range known.anyOf {
			if strings.Contains(" "+message, phrase) {
				return known.cause
			}
		}
	}
	return OtherCause
}

// Package backup is the stored format of continuous backups: the names, the objects, and what can be learned by
// listing them. docs/reference/backup-format.md describes it. Every later release must read what this one writes.
//
// A cluster's folder holds histories. A history is one unbroken line of revisions. It has several snapshots, and
// one stream of segments that runs on across them.
package backup

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"time"
)

const (
	stampLayout = "20060102T150405.000Z"
	hourLayout  = "20060102T15Z"
	stampSyntax = `(\d{8}T\d{6}\.\d{3}Z)`
	// tick is the precision of every stored time.
	tick = time.Millisecond
)

// LongestSilence is the time between two heartbeats on a cluster that has long been idle.
const LongestSilence = time.Minute

var (
	historySyntax  = regexp.MustCompile(`^` + stampSyntax + `-([0-9a-f]{1,16})-([0-9a-f]{8})-[0-9a-f]{8}$`)
	snapshotSyntax = regexp.MustCompile(`^` + stampSyntax + `-(\d+)\.snapshot$`)
	segmentSyntax  = regexp.MustCompile(`^\w+/` + stampSyntax + `-(\d+)-` + stampSyntax + `-(\d+)\.changes$`)
)

// Point is a revision, and a time at which it was the latest revision that a worker had seen.
type Point struct {
	Revision int64
	Time     time.Time
}

func (p Point) String() string {
	return fmt.Sprintf("revision %d at %s", p.Revision, FormatTime(p.Time))
}

func (p Point) inName() string { return stamp(p.Time) + "-" + strconv.FormatInt(p.Revision, 10) }

// FormatTime returns a time in RFC 3339, with the precision that is needed to ask for it again.
func FormatTime(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

func stamp(at time.Time) string { return at.UTC().Format(stampLayout) }

// roundUp returns the first time that can be stored and is not before at. Rounding down would put a write into a
// time before it was made.
func roundUp(at time.Time) time.Time { return at.Add(tick - 1).Truncate(tick).UTC() }

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// History identifies a history.
type History struct {
	// Folder is relative to the store. Its last part is Name, unless the store is the history's own folder.
	Folder string
	// Name is unique among all histories of all clusters. It is empty if a person has renamed the folder.
	Name      string
	ClusterID string
	// Owner is the result of the function Owner. It shows a history that was copied from another cluster's folder.
	Owner string
	Began time.Time
}

// Owner returns the short form of a backup ID that is in the names of its histories.
func Owner(backupID string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(backupID))) }

// NewHistory returns a history that does not exist yet. The cluster's ID is in hexadecimal. No time in the
// history is before began.
func NewHistory(backupID, clusterID string, began time.Time) History {
	var random [4]byte
	_, _ = rand.Read(random[:]) // it never fails
	began = began.Truncate(tick).UTC()
	name := fmt.Sprintf("%s-%s-%s-%x", stamp(began), clusterID, Owner(backupID), random)
	return History{Folder: path.Join(backupID, name), Name: name, ClusterID: clusterID, Owner: Owner(backupID), Began: began}
}

// ParseHistory parses the name of a folder. ok is false unless NewHistory could have produced its last part.
func ParseHistory(folder string) (h History, ok bool) {
	parts := historySyntax.FindStringSubmatch(path.Base(folder))
	if parts == nil {
		return History{}, false
	}
	began, err := time.Parse(stampLayout, parts[1])
	return History{Folder: folder, Name: parts[0], ClusterID: parts[2], Owner: parts[3], Began: began}, err == nil
}

// Object is a snapshot or a segment, as its name describes it.
type Object struct {
	// Name is relative to the store.
	Name       string
	Size       int64
	IsSnapshot bool
	// A segment holds the revisions after From, up to and including To. For a snapshot, the two are equal.
	From, To Point
}

// inHistory returns the object's name relative to its history.
func (o Object) inHistory() string {
	if o.IsSnapshot {
		return o.To.inName() + ".snapshot"
	}
	return o.To.Time.UTC().Format(hourLayout) + "/" + o.From.inName() + "-" + o.To.inName() + ".changes"
}

// ParseObject parses a name relative to a history's folder. ok is false unless a Writer could have produced it.
func (h History) ParseObject(name string) (o Object, ok bool) {
	if parts := snapshotSyntax.FindStringSubmatch(name); parts != nil {
		at := parsePoint(parts[1], parts[2])
		o = Object{IsSnapshot: true, From: at, To: at}
	} else if parts := segmentSyntax.FindStringSubmatch(name); parts != nil {
		o = Object{From: parsePoint(parts[1], parts[2]), To: parsePoint(parts[3], parts[4])}
	}
	o.Name = path.Join(h.Folder, name)
	return o, name == o.inHistory() && o.From.Revision > 0 && o.From.Revision <= o.To.Revision && !o.From.Time.After(o.To.Time)
}

// parsePoint ignores errors, since its caller checks that the point gives the same name again.
func parsePoint(at, revision string) (p Point) {
	p.Time, _ = time.Parse(stampLayout, at)
	p.Revision, _ = strconv.ParseInt(revision, 10, 64)
	return p
}

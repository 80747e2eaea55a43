package export

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// Contents are what a source can restore. They are the output of `backup list -o json`.
type Contents struct {
	// Ranges are those of the histories, in the order of their first times.
	Ranges []Range `json:"ranges"`
	// Snapshots are in the order of their times. Each can be restored, even if it is in no range.
	Snapshots []Snapshot `json:"snapshots"`
	// Notes are for a person. They name gaps, snapshots that cannot be read, and whatever was left out.
	Notes []string `json:"notes,omitempty"`
}

// Range is a span in which every revision and every time can be restored.
type Range struct {
	ClusterID    string    `json:"clusterID"`
	FromRevision int64     `json:"fromRevision"`
	ToRevision   int64     `json:"toRevision"`
	FromTime     time.Time `json:"fromTime"`
	ToTime       time.Time `json:"toTime"`
	// Location is the URL or the path of the range's history, which is a source too.
	Location string `json:"location"`
}

// Snapshot is one snapshot in a source.
type Snapshot struct {
	// ClusterID and Time are empty for a file that somebody else has named.
	ClusterID string `json:"clusterID"`
	// Name is relative to the source.
	Name string `json:"name"`
	// Revision is 0 if the snapshot is in no history and cannot be read. A note then says why.
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time,omitzero"`
	// Bytes is the stored size.
	Bytes int64 `json:"bytes"`
	// Location is the snapshot's URL or path, which is a source too.
	Location string `json:"location"`
}

// List returns what the source can restore. For histories it goes by names alone, so it needs no key, and does not
// notice damage within an object. If the source holds several clusters, it lists them all, with a note.
func (s *Source) List(ctx context.Context) (Contents, error) {
	contents := Contents{Ranges: []Range{}, Snapshots: []Snapshot{}, Notes: slices.Clone(s.notes)}
	if s.one != nil {
		one, err := s.listOne(ctx)
		contents.Snapshots = append(contents.Snapshots, one)
		return contents, err
	}
	var faults faults
	if err := s.readRevisions(ctx, &faults); err != nil {
		return Contents{}, err
	}
	for _, l := range s.histories {
		if err := l.ListSegments(ctx, s.store, time.Time{}, time.Time{}); err != nil {
			return Contents{}, err
		}
		for _, r := range l.Ranges() {
			contents.Ranges = append(contents.Ranges, Range{l.ClusterID, r.From.Revision, r.To.Revision, r.From.Time, r.To.Time, s.store.URL(l.Folder)})
			if gap := s.gapAfter(l, r.To); gap != "" {
				contents.Notes = append(contents.Notes, gap)
			}
		}
		if len(l.Snapshots) == 0 && len(l.Segments) > 0 {
			contents.Notes = append(contents.Notes, s.noSnapshot(l))
		}
	}
	for _, l := range slices.Concat(s.histories, s.plain) {
		for _, o := range l.Snapshots {
			contents.Snapshots = append(contents.Snapshots, Snapshot{l.ClusterID, o.Name, o.To.Revision, o.To.Time, o.Size, s.store.URL(o.Name)})
		}
	}
	slices.SortStableFunc(contents.Ranges, func(a, b Range) int { return a.FromTime.Compare(b.FromTime) })
	slices.SortStableFunc(contents.Snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	contents.Notes = append(contents.Notes, faults.messages()...)
	several, err := s.severalClusters(ctx)
	if several != "" {
		contents.Notes = append(contents.Notes, several)
	}
	return contents, err
}

// listOne reads all of the snapshot only if a few pages do not give its revision.
func (s *Source) listOne(ctx context.Context) (Snapshot, error) {
	one, o := Snapshot{Name: s.baseName(), Bytes: s.one.Size, Location: s.url()}, backup.Object{Size: s.one.Size}
	one.ClusterID, one.Time, _ = parsePlain(one.Name)
	if o.Size > 0 {
		if one.Revision, _ = s.revisionOf(ctx, o); one.Revision > 0 {
			return one, nil
		}
	}
	result, err := s.exportOne(ctx, Point{}, "")
	if one.ClusterID, one.Time, one.Revision = result.ClusterID, result.Time, result.Revision; one.Bytes == 0 {
		one.Bytes = result.Bytes
	}
	return one, err
}

package backup

import (
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/test/must"
)

// endingAgo returns a history that ends at revision 12, and a source that calls a function before it waits.
func endingAgo(t *testing.T, ago time.Duration, waiting func(*forged)) *export.Source {
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", time.Now().Add(-ago-time.Minute).Truncate(time.Millisecond), 10)
	f.segment(2, time.Minute)
	options := export.Options{Waiting: func(backup.Point, time.Duration) { waiting(f) }}
	return must.Have(export.OpenStore(t.Context(), bucket, options))(t)
}

func TestAnExportWaitsForATimeThatIsAboutToBeUploaded(t *testing.T) {
	t.Parallel()
	idle := endingAgo(t, time.Second, func(f *forged) { f.segment(0, time.Minute) })
	must.Equal(t, exportedRevision(t, idle, export.Point{Time: time.Now()}), 12)

	// Revision 13 is from before the time, and revision 14 from after it.
	at := time.Now()
	busy := endingAgo(t, 15*time.Second, func(f *forged) { f.segment(2, 30*time.Second) })
	must.Equal(t, exportedRevision(t, busy, export.Point{Time: at}), 13)
}

func TestATimeThatNoUploadReachesIsRefused(t *testing.T) {
	t.Parallel()
	overdue := endingAgo(t, time.Minute+3*time.Second, func(*forged) {})
	must.Equal(t, nearestOf(t, overdue, exportError(t, overdue, export.Point{Time: time.Now()})), []int64{12})

	for ago, at := range map[time.Duration]time.Time{time.Hour: time.Now(), time.Second: time.Now().Add(time.Hour)} {
		from := endingAgo(t, ago, func(*forged) { t.Errorf("the export waits for %s", at) })
		must.Equal(t, nearestOf(t, from, exportError(t, from, export.Point{Time: at})), []int64{12})
	}
}

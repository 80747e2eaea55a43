package backup

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/expire"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

var retentionSeeds = flag.Uint64("retention-seeds", 25, "how many random buckets retention is tested on")

// forgeAtRandom writes a few histories, with lagging watches, second workers and gaps. It returns the last time.
func forgeAtRandom(t *testing.T, bucket *memoryStore, random *rand.Rand) time.Time {
	now, revision := newYear, int64(2)
	for range 1 + random.IntN(3) {
		f := forge(t, bucket, ourID, "c1", now, revision)
		for range random.IntN(30) {
			over := time.Duration(1+random.IntN(90)) * time.Minute
			switch random.IntN(12) {
			case 0, 1:
				f.snapshot(f.at.Revision + random.Int64N(2))
				f.segment(1, over)
			case 2:
				second := *f
				second.segment(1, over/2)
				f.segment(2, over)
			case 3:
				delete(bucket.objects, f.segment(1, over).Name)
				f.snapshot(f.at.Revision)
			default:
				f.segment(random.IntN(3), over)
			}
		}
		now, revision = f.now.Add(time.Duration(1+random.IntN(300))*time.Minute), f.at.Revision+5
	}
	return now
}

// listedTimes returns some times in each range.
func listedTimes(t *testing.T, from *export.Source) (times []time.Time) {
	for _, r := range must.Have(from.List(t.Context()))(t).Ranges {
		times = append(times, r.FromTime, r.FromTime.Add(r.ToTime.Sub(r.FromTime)/2), r.ToTime)
	}
	return times
}

func TestRetentionKeepsWhatItMust(t *testing.T) {
	t.Parallel()
	for seed := range *retentionSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, bucket, ctx := rand.New(rand.NewPCG(seed, 0)), newMemoryStore(), t.Context()
			now := forgeAtRandom(t, bucket, random)
			policy := expire.Policy{BackupID: ourID, Retention: time.Duration(1+random.IntN(1200)) * time.Minute, Purge: true}
			cutoff, before := now.Add(-policy.Retention), openStore(t, bucket)
			wanted := map[export.Point]int64{{}: exportedRevision(t, before, export.Point{})}
			for _, r := range must.Have(before.List(ctx))(t).Ranges {
				if !r.ToTime.Before(cutoff) {
					for _, at := range []time.Time{slices.MaxFunc([]time.Time{r.FromTime, cutoff}, time.Time.Compare), r.ToTime} {
						wanted[export.Point{Time: at}] = exportedRevision(t, before, export.Point{Time: at})
					}
				}
			}
			check := func() {
				after := openStore(t, bucket)
				for point, want := range wanted {
					must.Equal(t, exportedRevision(t, after, point), want)
				}
				for _, at := range listedTimes(t, after) {
					exportedRevision(t, after, export.Point{Time: at})
				}
			}

			// The first run meets locks, and is killed.
			errKilled, left := errors.New("killed"), random.IntN(20)
			bucket.refuse = func(string) error {
				if left--; left < 0 {
					return errKilled
				} else if random.IntN(4) == 0 {
					return store.ErrLocked
				}
				return nil
			}
			if _, err := expire.Run(ctx, bucket, policy, now); !errors.Is(err, errKilled) {
				must.Check(t, err)
			}
			check()

			bucket.refuse = func(string) error { return nil }
			result := must.Have(expire.Run(ctx, bucket, policy, now))(t)
			check()
			must.Equal(t, len(bucket.deleted), 0)
			must.Equal(t, result.Earliest, listedTimes(t, openStore(t, bucket))[0])

			// Each history keeps at most one snapshot from before the cutoff, and no segment before that snapshot.
			for _, l := range must.Have(backup.ReadCatalog(ctx, bucket, ourID))(t) {
				must.Check(t, l.ListSegments(ctx, bucket, time.Time{}, time.Time{}))
				if len(l.Snapshots) > 1 && l.Snapshots[1].To.Time.Before(cutoff) {
					t.Errorf("%s is left", l.Snapshots[0].Name)
				}
				if len(l.Segments) > 0 && l.Segments[0].To.Time.Before(l.Snapshots[0].To.Time) {
					t.Errorf("%s is left", l.Segments[0].Name)
				}
			}
		})
	}
}

func expireAYearLater(t *testing.T, bucket *memoryStore, current string) expire.Result {
	t.Helper()
	return must.Have(expire.Run(t.Context(), bucket, expire.Policy{BackupID: ourID, Retention: time.Hour, Current: current, Purge: true}, newYear.AddDate(1, 0, 0)))(t)
}

func TestRetentionTouchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	theirs := forgeFour(t, bucket, theirID)
	old := forgeFour(t, newMemoryStore(), ourID)
	for _, name := range []string{
		snapshot.Name("c1", newYear), ourID + "/notes.txt", old.writer.History.Folder + "/notes.txt", old.objects[0].Name + ".bak", old.objects[1].Name + ".bak",
		strings.Replace(theirs.objects[0].Name, theirID, ourID, 1), strings.Replace(old.objects[0].Name, ourID, ourID+"0", 1),
	} {
		bucket.objects[name], bucket.deleted[name] = []byte("not ours"), nil
	}
	forge(t, bucket, ourID, "c1", newYear.Add(time.Hour), 50).segment(1, time.Minute)
	objects, versions := slices.Sorted(maps.Keys(bucket.objects)), len(bucket.deleted)
	maps.Copy(bucket.objects, old.store.(*memoryStore).objects)

	must.Equal(t, expireAYearLater(t, bucket, "").Deleted, 5)
	must.Equal(t, slices.Sorted(maps.Keys(bucket.objects)), objects)
	must.Equal(t, len(bucket.deleted), versions)
}

func TestRetentionKeepsTheLastGoodChain(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	damaged := f.snapshot(18).Object
	f.segment(1, time.Minute)
	bucket.objects[damaged.Name][200]++
	// One later history has only a damaged snapshot, and another's snapshot is still being uploaded.
	bucket.objects[forge(t, bucket, ourID, "c1", newYear.Add(time.Hour), 30).objects[0].Name][200]++
	uploading := forge(t, bucket, ourID, "c1", newYear.Add(2*time.Hour), 40)
	delete(bucket.objects, uploading.objects[0].Name)
	segment := uploading.segment(1, time.Minute)

	expireAYearLater(t, bucket, uploading.writer.History.Name)
	must.Equal(t, exportedRevision(t, openStore(t, bucket), export.Point{Revision: 19}), 19)
	must.Equal(t, int64(len(bucket.objects[segment.Name])), segment.Size)
}

func TestRetentionLeavesWhatSomebodyMayUndelete(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	must.Check(t, bucket.Delete(t.Context(), f.objects[2].Name))
	expireAYearLater(t, bucket, "")
	must.Equal(t, len(bucket.deleted), 1)

	for _, o := range f.objects {
		must.Check(t, bucket.Delete(t.Context(), o.Name))
	}
	expireAYearLater(t, bucket, "")
	must.Equal(t, len(bucket.deleted), 5)
}

func TestRetentionComesBackForLockedObjects(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	f.now = f.now.Add(time.Second)
	f.snapshot(18)
	bucket.refuse = func(string) error { return store.ErrLocked }
	must.Equal(t, expireAYearLater(t, bucket, ""), expire.Result{Locked: 5, Earliest: f.now})
	bucket.refuse = func(string) error { return nil }
	must.Equal(t, expireAYearLater(t, bucket, ""), expire.Result{Deleted: 5, Earliest: f.now})
}

func TestRetentionListsLittle(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 2)
	for range 170 {
		f.segment(1, time.Hour)
	}
	must.Have(expire.Run(t.Context(), bucket, expire.Policy{BackupID: ourID, Retention: 168 * time.Hour}, f.now))(t)
	must.Equal(t, bucket.lists.Load(), 2)
}

package snapshot

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// The rules in this file decide which snapshots a disk can afford. They have no I/O.
//
// A few snapshots are essential: the newest good one of each cluster ID, and the protected one. The others stay
// only while all snapshots together are within the disk's budget. A new snapshot may exceed the budget, because a
// cluster needs one backup more than it needs room that its database is far from using.

const (
	// roomForWAL is what etcd's log may grow by: the five files that etcd keeps, and the one that it writes.
	roomForWAL = 6 * 64 << 20
	// The kubelet evicts pods below 15% free, and deletes images until 20% are free. Some kubelets evict pods only
	// below 5%.
	evictionPercent, imagesPercent, lowestPercent = 15, 20, 5
	// smallBudget is the most that older snapshots may take of a disk that is too small for etcd's quota.
	smallBudget = 256 << 20
)

// disk is a Dir's disk and snapshots at one moment.
type disk struct {
	Dir
	free, total int64
	now         time.Time
	// files are the snapshots, oldest first.
	files []File
	// damaged holds the names of the snapshots that have failed their check.
	damaged map[string]bool
}

func bytesOf(files []File) (sum int64) {
	for _, f := range files {
		sum += f.Size
	}
	return sum
}

// isNewest reports whether f is the newest good snapshot of its cluster. For another cluster ID, that is the last
// snapshot from before a restore. A snapshot with a date in the future does not outrank the others.
func (d disk) isNewest(f File) bool {
	return !d.damaged[f.Name] && !slices.ContainsFunc(d.files, func(other File) bool {
		return other.ClusterID == f.ClusterID && !d.damaged[other.Name] && other.Time.After(f.Time) &&
			(!other.Time.After(d.now) || f.Time.After(d.now))
	})
}

func (d disk) isProtected(f File) bool { return d.Protect != "" && f.Name == filepath.Base(d.Protect) }

// spare returns the snapshots that are not essential, oldest first.
func (d disk) spare() []File {
	return slices.DeleteFunc(slices.Clone(d.files), func(f File) bool { return d.isNewest(f) || d.isProtected(f) })
}

// percent returns a share of the disk that the kubelet needs.
func (d disk) percent(share int64) int64 {
	if d.NoKubelet {
		return 0
	}
	return d.total / 100 * share
}

// threshold returns the free space below which the kubelet would next act. For a scheduled snapshot, spare snapshots
// count as free, so that they cannot push the disk past one threshold and then fill it to the next.
func (d disk) threshold() int64 {
	if d.Scheduled {
		return d.percent(max(lowestPercent, fsutil.NextThreshold(d.free+bytesOf(d.spare()), d.total)))
	}
	return d.percent(fsutil.NextThreshold(d.free, d.total))
}

// etcdNeeds returns the space for the database to grow to a size, within its quota, and for a second copy of that
// size. A defragmentation writes such a copy, and so does a member to which the leader sends its database.
func (d disk) etcdNeeds(size int64) int64 {
	if d.EtcdElsewhere {
		return 0
	}
	return 2*max(d.DBSize, min(size, d.Quota, d.total)) - d.DBSize
}

// leastFree is the space that stays free even while a snapshot and its predecessor are both on the disk.
func (d disk) leastFree() int64 {
	return max(d.etcdNeeds(d.DBSize), d.threshold()) + fsutil.RoomForEtcd
}

// freeAtRest is the space that stays free after a scheduled snapshot. The database can double in it. It also fits
// the next snapshot, which may be the one that a version change needs.
func (d disk) freeAtRest() int64 {
	return max(d.etcdNeeds(2*d.DBSize)+fsutil.RoomForEtcd, d.DBSize+d.leastFree())
}

// budget is how much all snapshots together may take before spare ones are deleted. It leaves etcd the room to
// reach its quota without bringing the disk to the kubelet's thresholds. On a disk that is too small for that, it is
// a quarter of the room, up to smallBudget.
func (d disk) budget() int64 {
	room, forEtcd := d.free+bytesOf(d.files), int64(0)
	if !d.EtcdElsewhere {
		forEtcd = d.etcdNeeds(d.Quota) + roomForWAL
	}
	ample := room - max(d.percent(evictionPercent)+forEtcd, d.percent(imagesPercent))
	small := min(smallBudget, (room-d.threshold()-fsutil.RoomForEtcd)/4)
	return min(max(ample, small), room-d.freeAtRest())
}

// overBudget returns the oldest spare snapshots that must go, so that the rest and size more bytes are within the
// budget.
func (d disk) overBudget(size int64) []File {
	spare, excess := d.spare(), bytesOf(d.files)+size-d.budget()
	count := 0
	for ; count < len(spare) && excess > 0; count++ {
		excess -= spare[count].Size
	}
	return spare[:count]
}

// makeRoom returns the snapshots to delete before a new one is written. If the new one cannot fit, it returns an
// error, and only those snapshots that are over the budget as it is.
func (d disk) makeRoom() ([]File, error) {
	needed := d.DBSize + d.leastFree()
	if d.Scheduled {
		// The new snapshot makes its predecessors spare.
		superseded := slices.DeleteFunc(slices.Clone(d.files), func(f File) bool { return f.ClusterID != d.ClusterID || !d.isNewest(f) || d.isProtected(f) })
		needed = max(needed, d.DBSize+d.freeAtRest()-bytesOf(superseded))
	}
	spare := bytesOf(d.spare())
	if available := d.free + spare; available < needed {
		return d.overBudget(0), fmt.Errorf(
			"the disk that holds %s lacks the space for a snapshot of %d MiB: it has %d MiB to give, and %d MiB must stay free for %s; "+
				"free %d MiB, or enlarge the disk%s",
			d.Path, mebibytes(d.DBSize), available>>20, mebibytes(needed-d.DBSize), d.whoNeedsSpace(), mebibytes(needed-available), keptClause(bytesOf(d.files)-spare))
	}
	return d.overBudget(d.DBSize), nil
}

func (d disk) whoNeedsSpace() string {
	switch {
	case d.threshold() <= d.etcdNeeds(d.DBSize):
		return "etcd"
	case d.EtcdElsewhere:
		return "the kubelet"
	default:
		return "etcd and the kubelet"
	}
}

func keptClause(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf(" (snapshots that etcdplan must keep take %d MiB)", mebibytes(bytes))
}

func mebibytes(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// surplus returns the snapshots to delete now that the one named saved is verified: those over the budget, and
// those beyond Keep. Spare snapshots go first. A scheduled snapshot never pushes out the protected one, or the last
// one from before a restore.
func (d disk) surplus(saved string) []File {
	gone := slices.DeleteFunc(d.overBudget(0), func(f File) bool { return f.Name == saved })
	isLast := func(f File) bool { return d.isProtected(f) || (f.ClusterID != d.ClusterID && d.isNewest(f)) }
	for _, last := range []bool{false, true} {
		for _, f := range d.files {
			tooMany := len(d.files)-len(gone) > d.Keep
			if tooMany && f.Name != saved && isLast(f) == last && (!last || !d.Scheduled) && !slices.Contains(gone, f) {
				gone = append(gone, f)
			}
		}
	}
	return gone
}

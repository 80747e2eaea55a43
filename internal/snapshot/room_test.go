package snapshot

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const mib, gib = 1 << 20, 1 << 30

// newDisk returns a disk that holds a database, its log, and other files.
func newDisk(total, database, others int64) disk {
	return disk{
		Dir:  Dir{Path: "/snapshots", ClusterID: "c1", Keep: 5, DBSize: database, Quota: 2 * gib},
		free: total - database - others, total: total, now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC),
	}
}

func (d *disk) drop(files []File) {
	d.free += bytesOf(files)
	d.files = slices.DeleteFunc(slices.Clone(d.files), func(f File) bool { return slices.Contains(files, f) })
}

// take does what Save does. during sees the disk when it is fullest.
func (d *disk) take(scheduled bool, during func(disk)) error {
	d.Scheduled, d.now = scheduled, d.now.Add(time.Hour)
	if !scheduled {
		d.Protect = ""
	}
	gone, err := d.makeRoom()
	if d.drop(gone); err != nil {
		return err
	}
	saved := File{Name(d.ClusterID, d.now), d.ClusterID, d.now, d.DBSize}
	if d.free -= saved.Size; during != nil {
		during(*d)
	}
	d.files = append(d.files, saved)
	if d.drop(d.surplus(saved.Name)); !scheduled {
		d.Protect = saved.Name
	}
	return nil
}

func TestHowManyScheduledSnapshotsADiskHolds(t *testing.T) {
	const wal = roomForWAL
	for name, tc := range map[string]struct {
		disk   disk
		change func(*disk)
		want   int
		err    string
	}{
		"a node":                          {disk: newDisk(100*gib, gib, 30*gib), want: 5},
		"a node that is 78% full":         {disk: newDisk(100*gib, gib, 77*gib), want: 2},
		"a node that is 82% full":         {disk: newDisk(100*gib, gib, 81*gib), want: 1},
		"the same, with a small database": {disk: newDisk(100*gib, 30*mib, 82*gib), want: 5},
		"a node that is 84% full":         {disk: newDisk(100*gib, gib, 83*gib), err: "for etcd and the kubelet"},
		"a node that is 96% full":         {disk: newDisk(100*gib, 30*mib, 96*gib), err: "for etcd and the kubelet"},
		"a laptop that is 96% full":       {disk: newDisk(500*gib, 30*mib, 480*gib), change: func(d *disk) { d.NoKubelet = true }, want: 5},
		"a small node":                    {disk: newDisk(20*gib, 500*mib, 11*gib), want: 3},
		"the same, with etcd elsewhere":   {disk: newDisk(20*gib, 500*mib, 11*gib), change: func(d *disk) { d.EtcdElsewhere = true }, want: 5},
		"8Gi, a small database":           {disk: newDisk(8*gib, 100*mib, wal), want: 5},
		"8Gi, 500 MiB":                    {disk: newDisk(8*gib, 500*mib, wal), want: 4},
		"8Gi, 1.5 GiB":                    {disk: newDisk(8*gib, 1536*mib, wal), want: 1},
		"8Gi, a full database":            {disk: newDisk(8*gib, 2*gib, wal), err: "of 2048 MiB: it has 5760 MiB to give, and 4224 MiB must stay free for etcd; free 512 MiB, or enlarge"},
		"8Gi, no quota":                   {disk: newDisk(8*gib, 100*mib, wal), change: func(d *disk) { d.Quota = math.MaxInt64 }, want: 2},
		"a new 1Gi volume, 20 MiB":        {disk: newDisk(gib, 20*mib, 128*mib), want: 5},
		"an old 1Gi volume, 20 MiB":       {disk: newDisk(gib, 20*mib, wal), want: 4},
		"1Gi, 200 MiB":                    {disk: newDisk(gib, 200*mib, wal), err: "lacks the space"},
	} {
		t.Run(name, func(t *testing.T) {
			d := tc.disk
			if tc.change != nil {
				tc.change(&d)
			}
			for range 10 {
				if err := d.take(true, nil); (err == nil) != (tc.err == "") || (err != nil && !strings.Contains(err.Error(), tc.err)) {
					t.Fatalf("got %v, want %q", err, tc.err)
				}
			}
			if len(d.files) != tc.want {
				t.Errorf("the disk holds %d snapshots, want %d", len(d.files), tc.want)
			}
		})
	}
}

// Each seed is the life of one disk, with snapshots, version changes, restores, and growth.
func TestSnapshotsLeaveEtcdAndTheKubeletTheirSpace(t *testing.T) {
	saved, refused := 0, 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		total := int64(gib) << random.IntN(8)
		d := newDisk(total, 1+random.Int64N(total>>(3+random.IntN(6))), random.Int64N(total*7/8))
		d.Keep, d.Quota, d.EtcdElsewhere = 1+random.IntN(6), max(d.DBSize, int64(gib)<<random.IntN(4)), random.IntN(4) == 0
		check := func(holds bool, what string) {
			if !holds {
				t.Fatalf("seed %d: %s: %+v", seed, what, d)
			}
		}
		lastOf := map[string]File{}
		for step := range 40 {
			before, copyOfDatabase := d, d.DBSize
			if d.EtcdElsewhere {
				copyOfDatabase = 0
			}
			switch random.IntN(10) {
			case 0:
				d.ClusterID = fmt.Sprintf("%x", 0xd0+step)
				continue
			case 1:
				if d.take(false, nil) == nil {
					check(len(d.files) <= d.Keep, "a version change keeps too many")
					clear(lastOf)
					for _, f := range d.files {
						lastOf[f.ClusterID] = f
					}
				}
				continue
			case 2, 3:
				grown := random.Int64N(d.free/3 + 1)
				if d.free -= grown; random.IntN(2) == 0 {
					d.DBSize = min(d.Quota, d.DBSize+grown)
				}
				d.drop(d.overBudget(0))
			default:
				err := d.take(true, func(fullest disk) {
					check(fullest.free >= copyOfDatabase+fsutil.RoomForEtcd, "etcd has no room for a second database")
					check(fsutil.NextThreshold(fullest.free, total) >= max(5, fsutil.NextThreshold(before.free, total)), "a threshold is crossed")
					previous, had := lastOf[d.ClusterID]
					check(!had || slices.Contains(fullest.files, previous), "the newest snapshot went before its successor was verified")
				})
				if err != nil {
					refused++
					break
				}
				saved++
				lastOf[d.ClusterID] = d.files[len(d.files)-1]
				upgrading := d
				check(upgrading.take(false, nil) == nil, "a version change has no room")
			}

			for _, f := range lastOf {
				check(slices.Contains(d.files, f), "a cluster's last snapshot is gone")
			}
			check(slices.ContainsFunc(d.files, d.isProtected) == slices.ContainsFunc(before.files, d.isProtected), "the protected snapshot is gone")
			if len(d.spare()) > 0 && bytesOf(d.files) > smallBudget {
				check(d.free >= total/100*20, "older snapshots make the kubelet delete images")
				check(d.EtcdElsewhere || d.free >= total/100*15+2*d.Quota-d.DBSize+roomForWAL, "older snapshots keep etcd from its quota")
			}
		}
	}
	if saved < 5000 || refused < 5000 {
		t.Errorf("%d were saved and %d refused, so the seeds miss one side of the limit", saved, refused)
	}
}

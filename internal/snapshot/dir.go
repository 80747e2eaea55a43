package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const (
	// lockWait outlasts the grace period of a cancelled Job's pod, which may still hold the directory's lock.
	lockWait = 45 * time.Second
	lockPoll = 20 * time.Millisecond
)

// Dir is the directory of snapshots on a member's disk, with all that decides which snapshots stay in it.
type Dir struct {
	Path, ClusterID string
	// Keep is how many snapshots stay after a new one. Snapshots from before a restore count too.
	Keep int
	// Scheduled is false for the snapshot before a version change, which may leave less space free.
	Scheduled bool
	// Protect is the path of a snapshot that is deleted neither for room nor by a scheduled snapshot.
	Protect string
	// Replace is the path of a snapshot that the new one replaces.
	Replace string

	// DBSize is the size of etcd's database, and Quota is its limit.
	DBSize, Quota int64
	// EtcdElsewhere is true if etcd's data is on another disk.
	EtcdElsewhere bool
	// NoKubelet is true if no kubelet watches the disk's free space.
	NoKubelet bool

	// Now is the clock, and Space measures the disk. They default to time.Now and fsutil.Space.
	Now   func() time.Time
	Space func(dir string) (free, total int64, err error)
}

// File is a snapshot in a directory.
type File struct {
	Name, ClusterID string
	Time            time.Time
	Size            int64
}

// Files lists the snapshots in a directory, oldest first. A missing directory has none.
func Files(dir string) (files []File, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if clusterID, at, ok := ParseName(entry.Name()); ok && entry.Type().IsRegular() {
			// Info fails only for a file that has just been deleted.
			if info, err := entry.Info(); err == nil {
				files = append(files, File{entry.Name(), clusterID, at, info.Size()})
			}
		}
	}
	slices.SortStableFunc(files, func(a, b File) int { return a.Time.Compare(b.Time) })
	return files, err
}

// Source opens etcd's snapshot stream, and passes it to save.
type Source func(save func(io.Reader) error) error

// Save makes room, writes a snapshot, and checks what reached the disk. Only then may it delete the snapshot's
// predecessor. It returns the new file's path, even with an error, if the snapshot was saved.
func (d Dir) Save(ctx context.Context, source Source) (path string, err error) {
	unlock, err := d.lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := unix.Access(d.Path, unix.W_OK); err != nil {
		return "", fmt.Errorf("cannot write in %s: %w", d.Path, err)
	}
	intact := map[string]bool{}
	before, err := d.shed(ctx, intact, disk.makeRoom)
	if err != nil {
		return "", err
	}

	err = source(func(stream io.Reader) (err error) {
		path, err = before.write(ctx, guarded{stream, before.watchSpace(ctx)})
		return err
	})
	if path == "" {
		return "", err
	}
	if filepath.Dir(d.Replace) == filepath.Clean(d.Path) {
		if err := os.Remove(d.Replace); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	saved := filepath.Base(path)
	intact[saved] = true
	_, err = d.shed(ctx, intact, func(after disk) ([]File, error) { return after.surplus(saved), nil })
	return path, err
}

// IsOverBudget reports whether GiveBack has something to delete. It reads no snapshot.
func (d Dir) IsOverBudget() bool {
	now, err := d.measure()
	return err == nil && len(now.overBudget(0)) > 0
}

// GiveBack deletes the older snapshots that the disk can no longer afford, because the database or something else on
// the disk has grown.
func (d Dir) GiveBack(ctx context.Context) error {
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = d.shed(ctx, map[string]bool{}, func(now disk) ([]File, error) { return now.overBudget(0), nil })
	return err
}

// lock waits until the caller is the only writer in the directory.
func (d Dir) lock(ctx context.Context) (unlock func(), err error) {
	for deadline := time.Now().Add(lockWait); ; {
		if unlock, err = lockAndClean(d.Path); !errors.Is(err, fsutil.ErrLocked) || time.Now().After(deadline) {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func (d Dir) measure() (now disk, err error) {
	if d.Now == nil {
		d.Now = time.Now
	}
	if d.Space == nil {
		d.Space = fsutil.Space
	}
	now = disk{Dir: d, now: d.Now(), damaged: map[string]bool{}}
	if now.files, err = Files(d.Path); err == nil {
		now.free, now.total, err = d.Space(d.Path)
	}
	return now, err
}

// shed deletes the snapshots that choose returns, and returns choose's error. Before it deletes any snapshot of a
// cluster, it checks that cluster's newest snapshot, since an older one may be the last good one. intact holds
// the results of the checks so far.
func (d Dir) shed(ctx context.Context, intact map[string]bool, choose func(disk) ([]File, error)) (disk, error) {
	for {
		now, err := d.measure()
		if err != nil {
			return now, err
		}
		for name, is := range intact {
			now.damaged[name] = !is
		}
		gone, verdict := choose(now)
		unchecked := slices.IndexFunc(now.files, func(f File) bool {
			return !intact[f.Name] && now.isNewest(f) && slices.ContainsFunc(gone, func(old File) bool { return old.ClusterID == f.ClusterID && old != f })
		})
		if unchecked < 0 {
			var names []string
			for _, f := range gone {
				names = append(names, f.Name)
			}
			err := remove(d.Path, names)
			return now, cmp.Or(verdict, err)
		}
		name := now.files[unchecked].Name
		if intact[name] = verifyUntil(ctx, filepath.Join(d.Path, name)) == nil; ctx.Err() != nil {
			return now, ctx.Err()
		}
	}
}

// watchSpace returns a check for each read of the stream. It ends a scheduled snapshot if something else takes the
// space that etcd or the kubelet needs.
func (d disk) watchSpace(ctx context.Context) func() error {
	const readsPerCheck = 256
	reads, least := 0, d.leastFree()-fsutil.RoomForEtcd/2
	return func() error {
		if reads++; d.Scheduled && reads%readsPerCheck == 0 {
			if free, _, err := d.Space(d.Path); err == nil && free < least {
				return fmt.Errorf("the disk that holds %s filled up during the snapshot, and %d MiB must stay free for %s; free some space, or enlarge the disk",
					d.Path, mebibytes(d.leastFree()), d.whoNeedsSpace())
			}
		}
		return ctx.Err()
	}
}

// write stores a stream, and gives the file its name once it is verified.
func (d disk) write(ctx context.Context, stream io.Reader) (string, error) {
	path := filepath.Join(d.Path, Name(d.ClusterID, d.Now()))
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s exists already, and is left as it is; check the clock", path)
	}
	partial := filepath.Join(d.Path, partialPrefix+d.ClusterID)
	defer func() { _ = os.Remove(partial) }() // gone already after a success
	file, link, err := createPartial(partial)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // Fill has synced it

	if err := fsutil.Fill(file, stream); err != nil {
		return "", err
	}
	if _, err := NewVerifier(guarded{io.NewSectionReader(file, 0, 1<<62), ctx.Err}).Finish(); err != nil {
		return "", err
	}
	if err := link(); err != nil {
		return "", err
	}
	if err := os.Rename(partial, path); err != nil {
		return "", err
	}
	// The link has changed the file's own metadata too.
	if err := cmp.Or(file.Sync(), fsutil.Sync(d.Path)); err != nil {
		return "", err
	}
	return path, nil
}

// createPartial creates a file that is at path once link has returned. Where the file system allows it, the file
// has no name until then, so a killed writer leaves nothing.
func createPartial(path string) (file *os.File, link func() error, err error) {
	if file, link = createUnnamed(path); file != nil {
		return file, link, nil
	}
	file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return file, func() error { return nil }, err
}

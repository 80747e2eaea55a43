package snapshot_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

var noon = time.Date(2030, time.January, 2, 12, 0, 0, 0, time.UTC)

// stream is what etcd sends: whole pages, then their digest.
func stream() []byte {
	pages := bytes.Repeat([]byte("page"), 2048)
	digest := sha256.Sum256(pages)
	return append(pages, digest[:]...)
}

// saveStream saves the snapshot before a version change.
func saveStream(from io.Reader, dir, clusterID string, at time.Time, keep int) (string, error) {
	return snapshot.Dir{Path: dir, ClusterID: clusterID, Keep: keep, NoKubelet: true, Now: func() time.Time { return at }}.
		Save(context.Background(), func(save func(io.Reader) error) error { return save(from) })
}

func save(t *testing.T, dir, clusterID string, hour, keep int) string {
	t.Helper()
	return filepath.Base(must.Have(saveStream(bytes.NewReader(stream()), dir, clusterID, noon.Add(time.Duration(hour)*time.Hour), keep))(t))
}

func expectFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range must.Have(os.ReadDir(dir))(t) {
		got = append(got, entry.Name())
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the directory holds %q, want %q", got, want)
	}
}

func TestSaveWritesAWholePrivateFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "snapshots")
	path := must.Have(saveStream(bytes.NewReader(stream()), dir, "c1", noon.In(time.FixedZone("east", 3600)), 5))(t)

	expectFiles(t, dir, "c1-20300102T120000.000Z.db")
	if !bytes.Equal(must.Have(os.ReadFile(path))(t), stream()) {
		t.Error("the file differs from the stream")
	}
	if err := snapshot.Verify(path); err != nil {
		t.Error(err)
	}
	for _, name := range []string{dir, path} {
		if mode := must.Have(os.Stat(name))(t).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %s", name, mode)
		}
	}
}

func TestADamagedSnapshotIsRefusedAndCostsNoOlderOne(t *testing.T) {
	whole := stream()
	altered := func(at int) []byte {
		data := slices.Clone(whole)
		data[at] ^= 1
		return data
	}
	digestOfNothing := sha256.Sum256(nil)
	for name, tc := range map[string]struct {
		data []byte
		want string
	}{
		"empty":             {nil, "cut short"},
		"only a digest":     {digestOfNothing[:], "cut short"},
		"a byte short":      {whole[:len(whole)-1], "cut short"},
		"no digest":         {whole[:len(whole)-sha256.Size], "cut short"},
		"a byte too long":   {append(stream(), 0), "cut short"},
		"a page short":      {whole[:len(whole)-4096], "does not match"},
		"an altered page":   {altered(5000), "does not match"},
		"an altered digest": {altered(len(whole) - 1), "does not match"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			older := save(t, dir, "c1", -1, 1)
			if _, err := saveStream(bytes.NewReader(tc.data), dir, "c1", noon, 1); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("Save gave %v, want %q", err, tc.want)
			}
			expectFiles(t, dir, older)

			path := filepath.Join(dir, "damaged.db")
			if err := os.WriteFile(path, tc.data, 0o600); err != nil {
				t.Fatal(err)
			}
			if err := snapshot.Verify(path); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("Verify gave %v, want %q", err, tc.want)
			}
		})
	}
}

func TestAStreamThatFailsLeavesNoFile(t *testing.T) {
	dir, reset := t.TempDir(), errors.New("connection reset")
	if _, err := saveStream(io.MultiReader(bytes.NewReader(stream()), iotest.ErrReader(reset)), dir, "c1", noon, 5); !errors.Is(err, reset) {
		t.Errorf("got %v, want %v", err, reset)
	}
	expectFiles(t, dir)
}

func TestSaveKeepsTheNewest(t *testing.T) {
	for name, tc := range map[string]struct {
		hours []int
		keep  int
		kept  []int
	}{
		"fewer than keep":        {[]int{1, 2}, 3, []int{1, 2}},
		"more than keep":         {[]int{1, 2, 3, 4}, 2, []int{3, 4}},
		"keep one":               {[]int{1, 2}, 1, []int{2}},
		"keep none":              {[]int{1, 2}, 0, []int{2}},
		"a clock that went back": {[]int{5, 6, 1}, 2, []int{6, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			want := []string{"c1-notes.txt", "c1-0-mine.db", "c1-20200102T120000Z.db", "20200102T120000.000Z.db", "mine-20200102T120000.000Z.db"}
			for _, name := range want {
				if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			for _, hour := range tc.hours {
				if file := save(t, dir, "c1", hour, tc.keep); slices.Contains(tc.kept, hour) {
					want = append(want, file)
				}
			}
			expectFiles(t, dir, want...)
		})
	}
}

func TestKeepCountsSnapshotsFromBeforeARestore(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "ff", 1, 2)
	save(t, dir, "ff", 2, 2)
	expectFiles(t, dir, save(t, dir, "a0", 3, 2), save(t, dir, "c1", 4, 2))
}

func TestASpooledSnapshotHasNoName(t *testing.T) {
	dir := t.TempDir()
	spooled := must.Have(snapshot.Spool(bytes.NewReader(stream()), dir))(t)
	defer func() { _ = spooled.Close() }()
	expectFiles(t, dir)
	if !bytes.Equal(must.Have(io.ReadAll(spooled))(t), stream()) {
		t.Error("the file differs from the stream")
	}
}

func TestClearPartialLeavesALiveRunAlone(t *testing.T) {
	dir := t.TempDir()
	whole := save(t, dir, "c1", 0, 1)
	must.Check(t, os.WriteFile(filepath.Join(dir, ".partial-c1"), nil, 0o600))
	unlock := must.Have(fsutil.LockDir(dir))(t)
	must.Check(t, snapshot.ClearPartial(dir))
	expectFiles(t, dir, ".partial-c1", whole)

	unlock()
	must.Check(t, errors.Join(snapshot.ClearPartial(dir), snapshot.ClearPartial(filepath.Join(dir, "missing"))))
	expectFiles(t, dir, whole)
}

func TestVerifierTakesReadsOfAnySize(t *testing.T) {
	for size := 1; size <= 3*sha256.Size; size++ {
		var pieces []io.Reader
		for piece := range slices.Chunk(stream(), size) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		got, err := io.ReadAll(snapshot.NewVerifier(iotest.DataErrReader(io.MultiReader(pieces...))))
		if err != nil || !bytes.Equal(got, stream()) {
			t.Errorf("in reads of %d, got %d bytes and %v", size, len(got), err)
		}
	}
}

func TestSaveOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	first := save(t, dir, "c1", 0, 1)
	if _, err := saveStream(bytes.NewReader(stream()), dir, "c1", noon, 1); err == nil || !strings.Contains(err.Error(), "exists already") {
		t.Errorf("got %v, want a refusal", err)
	}
	expectFiles(t, dir, first)
}

func TestMakeRoomClearsOnlyADeadRunsFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, ".partial-1"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	unlock := must.Have(fsutil.LockDir(dir))(t)
	if err := snapshot.MakeRoom(dir, 0); err == nil || !strings.Contains(err.Error(), "another run") {
		t.Errorf("beside a live run, got %v", err)
	}
	expectFiles(t, dir, ".partial-1")

	unlock()
	if err := snapshot.MakeRoom(dir, 1<<60); err == nil || !strings.Contains(err.Error(), "lacks the space for a snapshot") {
		t.Errorf("for an exbibyte, got %v", err)
	}
	expectFiles(t, dir)
}

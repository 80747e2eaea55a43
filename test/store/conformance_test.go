package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
)

// opener returns the store under a prefix.
type opener func(prefix string) store.Store

// conformance is what every Store does.
var conformance = map[string]func(*testing.T, opener){
	"RoundTrip":                  roundTrip,
	"NothingIsOverwritten":       nothingIsOverwritten,
	"TheFirstWriterWins":         theFirstWriterWins,
	"FailedContentLeavesNothing": failedContentLeavesNothing,
	"Listing":                    listing,
	"LongListing":                longListing,
	"Deletion":                   deletion,
	"NamesStayUnderThePrefix":    namesStayUnderThePrefix,
}

func roundTrip(t *testing.T, open opener) {
	s := open("a")
	for _, size := range []int{0, 1, 100_000, part - 1, part, large} {
		name, data := fmt.Sprintf("x/y/%d_a+b=c@d:e.seg", size), noise(1, size)
		must.Check(t, s.Put(t.Context(), name, bytes.NewReader(data)))
		expect(t, "the entry", must.Have(s.Stat(t.Context(), name))(t), store.Entry{Name: name, Size: int64(size)})
		for _, offset := range []int{0, size - size/100, size} {
			expectContent(t, s, name, int64(offset), data[offset:])
		}
	}
	// A source may name one object.
	expectContent(t, open("a/x/y/1_a+b=c@d:e.seg"), "", 0, noise(1, 1))
	for _, name := range []string{"missing", "x/missing", "x", ""} {
		_, err := s.Stat(t.Context(), name)
		expectKind(t, "Stat of "+name, err, store.ErrNotFound)
		_, err = read(t, s, name, 0)
		expectKind(t, "Get of "+name, err, store.ErrNotFound)
	}
}

func nothingIsOverwritten(t *testing.T, open opener) {
	s := open("a")
	put(t, s, "first")
	for _, size := range []int{10, part + 1} {
		expectKind(t, "a second Put", s.Put(t.Context(), "first", bytes.NewReader(noise(1, size))), store.ErrExists)
	}
	expectContent(t, s, "first", 0, []byte("first"))
}

func theFirstWriterWins(t *testing.T, open opener) {
	s := open("a")
	// The rival finishes while the first upload is under way. It uploads in parts too, because Azurite rejects an
	// upload in one piece once another upload's parts have arrived.
	winner := noise(2, part+1)
	rival := sync.OnceValue(func() error { return s.Put(t.Context(), "name", bytes.NewReader(winner)) })
	err := s.Put(t.Context(), "name", then(noise(1, large), func() error { return cmp.Or(rival(), io.EOF) }))
	must.Check(t, rival())
	expectKind(t, "the slower Put", err, store.ErrExists)
	expectContent(t, s, "name", 0, winner)
}

func failedContentLeavesNothing(t *testing.T, open opener) {
	s := open("a")
	for _, size := range []int{10, part + 10} {
		for _, cause := range []error{io.ErrUnexpectedEOF, fmt.Errorf("the stream broke off: %w", io.EOF)} {
			err := s.Put(t.Context(), "name", then(noise(1, size), func() error {
				expect(t, "names during the upload", listed(t, s, ""), nil)
				return cause
			}))
			expectKind(t, "a Put of failing content", err, cause)
		}
		ctx, cancel := context.WithCancel(t.Context())
		expectKind(t, "a cancelled Put", s.Put(ctx, "name", then(noise(1, size), func() error { cancel(); return nil })), context.Canceled)
	}
	expect(t, "names", listed(t, s, ""), nil)
	must.Check(t, s.Put(t.Context(), "name", bytes.NewReader(noise(2, part+10))))
	expectContent(t, s, "name", 0, noise(2, part+10))
}

func listing(t *testing.T, open opener) {
	s := open("a")
	expect(t, "a prefix that does not exist", listed(t, s, ""), nil)
	put(t, s, "c", "b/2", "b/1", "b/deep/er/3", "bb/4", "a")
	put(t, open("a-sibling"), "5")
	expect(t, "the prefix", listed(t, s, ""), []string{"a", "b/", "bb/", "c"})
	expect(t, "a folder", listed(t, s, "b"), []string{"b/1", "b/2", "b/deep/"})
	expect(t, "a folder that does not exist", listed(t, s, "d"), nil)
	expect(t, "an object", listed(t, s, "c"), nil)
	for entry := range s.List(t.Context(), "bb") {
		expect(t, "an entry", entry, store.Entry{Name: "bb/4", Size: 4})
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var err error
	for _, err = range s.List(ctx, "") {
		break
	}
	expectKind(t, "a cancelled listing", err, context.Canceled)
}

// longListing has more objects than a page holds.
func longListing(t *testing.T, open opener) {
	s := open("a")
	var want []string
	var writers errgroup.Group
	writers.SetLimit(4)
	for i := range 1003 {
		name := fmt.Sprintf("many/%04d", i)
		want = append(want, name)
		writers.Go(func() error { return s.Put(t.Context(), name, strings.NewReader("")) })
	}
	must.Check(t, writers.Wait())
	expect(t, "names", listed(t, s, "many"), want)
}

func deletion(t *testing.T, open opener) {
	s := open("a")
	put(t, s, "x/1", "x/2", "y/3")
	for _, name := range []string{"x/1", "x/1", "missing", "z/missing"} {
		must.Check(t, s.Delete(t.Context(), name))
	}
	_, err := read(t, s, "x/1", 0)
	expectKind(t, "Get of a deleted object", err, store.ErrNotFound)
	for _, folder := range []string{"", "x", "missing"} {
		must.Check(t, s.Purge(t.Context(), folder, everything))
	}
	expect(t, "names", append(listed(t, s, "x"), listed(t, s, "y")...), []string{"x/2", "y/3"})
	put(t, s, "x/1")
}

func namesStayUnderThePrefix(t *testing.T, open opener) {
	s, sibling := open("a"), open("b")
	put(t, sibling, "kept")
	for _, name := range []string{"../b/kept", "/b/kept", "x/../../b/kept", "x//y", "."} {
		_, unread := read(t, s, name, 0)
		for _, err := range []error{unread, s.Put(t.Context(), name, strings.NewReader("")), s.Delete(t.Context(), name), s.Purge(t.Context(), name, everything)} {
			expectMessage(t, err, "is not a name under", nil)
		}
	}
	expectMessage(t, open("b/kept").Delete(t.Context(), ""), "needs a name", nil)
	expectContent(t, sibling, "kept", 0, []byte("kept"))
}

func partialFiles(t *testing.T) {
	root := filepath.Join(t.TempDir(), "backups")
	s := must.Have(store.Open(t.Context(), root, store.Credentials{}))(t)
	files := func() (names []string) {
		must.Check(t, filepath.WalkDir(root, func(path string, file fs.DirEntry, err error) error {
			if info := must.Have(os.Stat(path))(t); info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has the mode %s", path, info.Mode())
			} else if !file.IsDir() {
				names = append(names, path)
			}
			return err
		}))
		return names
	}

	// A killed writer leaves the file that is there during its Put.
	leave := func(name string, age time.Duration) (path string) {
		before := files()
		err := s.Put(t.Context(), name, then(nil, func() error {
			path = slices.DeleteFunc(files(), func(path string) bool { return slices.Contains(before, path) })[0]
			return io.ErrUnexpectedEOF
		}))
		expectKind(t, "the Put", err, io.ErrUnexpectedEOF)
		must.Check(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-age))))
		return path
	}
	put(t, s, "x/whole")
	leave("x/a-expired", store.AbandonedAfter+time.Minute)
	kept := []string{leave("x/b-expired", time.Minute), leave("x/another", store.AbandonedAfter+time.Minute), s.URL("x/whole")}
	expect(t, "names", listed(t, s, "x"), []string{"x/whole"})
	must.Check(t, s.Purge(t.Context(), "", func(name string) bool { return name == "x/a-expired" || name == "x/b-expired" }))
	slices.Sort(kept)
	expect(t, "files", files(), kept)

	put(t, s, "y/z/last")
	must.Check(t, s.Delete(t.Context(), "y/z/last"))
	expect(t, "folders after a deletion", listed(t, s, ""), []string{"x/"})
}

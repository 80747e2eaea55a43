package source_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"compress/lzw"
	"compress/zlib"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/must"
)

const pageSize = 4096

type files = map[string][]byte

func revision(main int) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(main)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
}

// database has a row for each revision, and no page after its last.
func database(t *testing.T, revisions int, syncFreelist bool) []byte {
	t.Helper()
	db := must.Have(bolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bolt.Options{NoSync: true, NoFreelistSync: !syncFreelist, PageSize: pageSize}))(t)
	defer func() { _ = db.Close() }()
	must.Check(t, db.Update(func(tx *bolt.Tx) error {
		keys := must.Have(tx.CreateBucket([]byte("key")))(t)
		for i := 1; i <= revisions; i++ {
			pair := &mvccpb.KeyValue{Key: fmt.Append(nil, "/key/", i), ModRevision: int64(i), Value: bytes.Repeat([]byte{byte(i)}, 100+i%50/49*2*pageSize)}
			must.Check(t, keys.Put(revision(i), must.Have(proto.Marshal(pair))(t)))
		}
		return must.Have(tx.CreateBucket([]byte("cluster")))(t).Put([]byte("clusterVersion"), []byte("3.6.0"))
	}))
	var pages bytes.Buffer
	must.Check(t, db.View(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(&pages)
		return err
	}))
	return pages.Bytes()
}

func sealed(pages []byte) []byte {
	digest := sha256.Sum256(pages)
	return slices.Concat(pages, digest[:])
}

var compressors = map[string]func(io.Writer) io.WriteCloser{
	"gzip": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"zlib": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"lzw":  func(w io.Writer) io.WriteCloser { return lzw.NewWriter(w, lzw.LSB, 8) },
	"zstd": func(w io.Writer) io.WriteCloser { encoder, _ := zstd.NewWriter(w); return encoder },
	"xz":   func(w io.Writer) io.WriteCloser { encoder, _ := xz.NewWriter(w); return encoder },
}

func compressed(t *testing.T, format string, content []byte) []byte {
	var packed bytes.Buffer
	writer := compressors[format](&packed)
	must.Have(writer.Write(content))(t)
	must.Check(t, writer.Close())
	return packed.Bytes()
}

func tree(contents files) fstest.MapFS {
	tree := fstest.MapFS{}
	for name, content := range contents {
		tree[name] = &fstest.MapFile{Data: content, Mode: 0o600}
	}
	return tree
}

func tarred(t *testing.T, contents files) []byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	must.Check(t, errors.Join(writer.AddFS(tree(contents)), writer.Close()))
	return packed.Bytes()
}

func zipped(t *testing.T, contents files) []byte {
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	must.Check(t, errors.Join(writer.AddFS(tree(contents)), writer.Close()))
	return packed.Bytes()
}

// open gives Open the file or directory called "source".
func open(t *testing.T, contents files) (*source.Database, error) {
	t.Helper()
	dir := t.TempDir()
	must.Check(t, os.CopyFS(dir, tree(contents)))
	return source.Open(filepath.Join(dir, "source"), filepath.Join(dir, "scratch"))
}

func TestEveryWayOfKeepingASnapshotGivesTheSameDatabase(t *testing.T) {
	pages, older := database(t, 200, false), database(t, 3, false)
	whole, resources := sealed(pages), compressed(t, "gzip", tarred(t, files{"static-pod-resources/pod.yaml": []byte("kind: Pod")}))
	openShift := files{"snapshot_2030-01-02_120000.db": whole, "static_kuberesources_2030-01-02_120000.tar.gz": resources}
	dataDir := files{"member/snap/db": pages, "member/snap/0000000000000001.snap.db": older, "member/wal/0-0.wal": []byte("log"), "before-restore-1/snap/db": older}
	under := func(dir string, contents files) files {
		moved := files{}
		for name, content := range contents {
			moved[dir+"/"+name] = content
		}
		return moved
	}
	ways := map[string]files{
		"etcdctl and Talos":             {"source": whole},
		"a copied database":             {"source": pages},
		"a data directory":              under("source", dataDir),
		"the directory above one":       under("source/etcd", dataDir),
		"data that was set aside":       {"source/snap/db": pages},
		"a snap directory":              {"source/db": pages, "source/1-1.snap": []byte("raft")},
		"an archived data directory":    {"source": compressed(t, "zstd", tarred(t, under("var/lib/etcd", dataDir)))},
		"k3s and RKE2":                  {"source": zipped(t, files{"etcd-snapshot-cp1-1893585600": whole})},
		"RKE":                           {"source": zipped(t, files{"backup/daily": whole, "etc/kubernetes/daily.rkestate": []byte("{}")})},
		"OpenShift":                     under("source", openShift),
		"OpenShift's, in an archive":    {"source": compressed(t, "gzip", tarred(t, openShift))},
		"compressed, within an archive": {"source": tarred(t, files{"pki/ca.crt": []byte("PEM"), "snapshot.db.gz": compressed(t, "gzip", whole)})},
	}
	for format := range compressors {
		ways[format] = files{"source": compressed(t, format, whole)}
	}
	for name, contents := range ways {
		db, err := open(t, contents)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if db.Digest != fmt.Sprintf("%x", sha256.Sum256(pages)) || db.Revision != 200 || db.Version.Series() != "3.6" ||
			!bytes.HasPrefix(must.Have(os.ReadFile(db.Path))(t), pages) {
			t.Errorf("%s: got %+v", name, db)
		}
	}
}

// Go cannot write bzip2. The file is etcd 3.7's first snapshot.
func TestBzip2(t *testing.T) {
	packed := must.Have(os.ReadFile("testdata/snapshot.db.bz2"))(t)
	db := must.Have(open(t, files{"source": packed}))(t)
	if !bytes.Equal(must.Have(os.ReadFile(db.Path))(t), must.Have(io.ReadAll(bzip2.NewReader(bytes.NewReader(packed))))(t)) || db.Version.Series() != "3.7" {
		t.Errorf("got %+v", db)
	}
}

func TestWhatIsCutShortIsRefusedInEveryFormat(t *testing.T) {
	pages := database(t, 200, false)
	forms := files{"a snapshot": sealed(pages), "a database": pages, "zip": zipped(t, files{"db": pages}), "tar": tarred(t, files{"db": pages})[:512+len(pages)],
		"tar.gz": compressed(t, "gzip", tarred(t, files{"db": pages}))}
	for format := range compressors {
		forms[format] = compressed(t, format, pages)
	}
	for name, whole := range forms {
		for _, size := range []int{0, 10, 100, len(whole) / 2, len(whole) / 2 / 512 * 512, (len(whole) - 33) / pageSize * pageSize, len(whole) - 1} {
			if _, err := open(t, files{"source": whole[:size]}); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("%s, with %d of %d bytes: got %v", name, size, len(whole), err)
			}
		}
	}
	// The archive is whole, but what went into it was not.
	if _, err := open(t, files{"source": compressed(t, "gzip", pages[:len(pages)-pageSize])}); !errors.Is(err, snapshot.ErrCutShort) {
		t.Errorf("got %v", err)
	}
}

func TestADirectoryWithNoSnapshotIsNotCalledCutShort(t *testing.T) {
	if _, err := open(t, files{"source/kubeconfig": []byte("kind: Config")}); err == nil || !strings.Contains(err.Error(), "the directory holds no backups") {
		t.Errorf("got %v", err)
	}
}

func TestDamageIsRefused(t *testing.T) {
	pages := database(t, 200, false)
	altered := func(content []byte, at int, with ...byte) []byte {
		content = slices.Clone(content)
		copy(content[at:], with)
		return content
	}
	row, packed := bytes.LastIndex(pages, slices.Concat(revision(20), []byte("\x0a"))), compressed(t, "gzip", pages)
	for name, content := range (files{
		"a value in a snapshot":  altered(sealed(pages), row+60, 0xFF),
		"both meta pages":        altered(altered(pages, 40, 0xFF), pageSize+40, 0xFF),
		"a snapshot's meta page": altered(sealed(pages), pageSize+40, 0xFF),
		"a zeroed page":          altered(pages, row/pageSize*pageSize, make([]byte, pageSize)...),
		"a revision":             altered(pages, row+7, 99),
		"a record":               altered(pages, row+17, 0xFF, 0xFF),
		"gzip's checksum":        altered(packed, len(packed)-8, ^packed[len(packed)-8]),
	}) {
		if _, err := open(t, files{"source": content}); !errors.Is(err, snapshot.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestEitherMetaPageWillDo(t *testing.T) {
	for _, at := range []int{40, pageSize + 40} {
		pages := database(t, 200, false)
		pages[at] ^= 0xFF
		if db := must.Have(open(t, files{"source": pages}))(t); !db.OneMeta || db.Revision != 200 {
			t.Errorf("got %+v", db)
		}
	}
}

// bbolt crashes on some damage, so nothing may pass that it finds fault with.
func TestWhatPassesIsValidToBbolt(t *testing.T) {
	random, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "db")
	for _, syncFreelist := range []bool{false, true} {
		pages, refused := database(t, 60, syncFreelist), 0
		const trials = 500
		for range trials {
			content := slices.Clone(pages)
			content[random.IntN(len(pages)/pageSize)*pageSize+random.IntN(64)] ^= 1 << random.IntN(8)
			must.Check(t, os.WriteFile(path, content, 0o600))
			if _, err := source.Open(path, ""); err != nil {
				refused++
				continue
			}
			db := must.Have(bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true}))(t)
			must.Check(t, errors.Join(db.View(func(tx *bolt.Tx) error { return <-tx.Check() }), db.Close()))
		}
		if refused == 0 || refused == trials {
			t.Errorf("%d of %d were refused, so the damage shows nothing", refused, trials)
		}
	}
}

func TestItNeverGuesses(t *testing.T) {
	one, two := sealed(database(t, 1, false)), sealed(database(t, 2, false))
	for name, tc := range map[string]struct {
		contents files
		want     string
	}{
		"two snapshots":            {files{"source/a.db": one, "source/b.zip": zipped(t, files{"b": two})}, "2 databases"},
		"two in an archive":        {files{"source": tarred(t, files{"a.db": one, "b.db": two})}, "2 databases"},
		"two data directories":     {files{"source/a/member/snap/db": one, "source/b/member/snap/db": two}, "2 databases"},
		"beside old data":          {files{"source/today.db": two, "source/old/member/snap/db": one}, "2 databases"},
		"in a data directory":      {files{"source/today.db": two, "source/member/snap/db": one}, "2 databases"},
		"archived beside old data": {files{"source": tarred(t, files{"today.db": two, "old/member/snap/db": one})}, "2 databases"},
		"etcd-druid's delta":       {files{"source": compressed(t, "gzip", []byte(`[{"etcdEvent":{}}]`))}, "full snapshot"},
		"an encrypted one":         {files{"source": []byte("age-encryption.org/v1\n")}, "decrypt it"},
	} {
		if _, err := open(t, tc.contents); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestADatabaseThatEtcdHasOpen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	must.Check(t, os.WriteFile(path, database(t, 200, false), 0o600))
	must.Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	held := must.Have(bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true}))(t)
	defer func() { _ = held.Close() }()
	db := must.Have(source.Open(path, ""))(t)
	must.Check(t, db.Unchanged())

	// A compaction can take the last rows, which etcd's revision does not go back for.
	must.Check(t, held.Update(func(tx *bolt.Tx) error {
		return must.Have(tx.CreateBucket([]byte("meta")))(t).Put([]byte("finishedCompactRev"), revision(300))
	}))
	if err := db.Unchanged(); err == nil || !strings.Contains(err.Error(), "being written to") {
		t.Errorf("after a write, got %v", err)
	}
	if got := must.Have(source.Revision(path))(t); got != 300 {
		t.Errorf("the revision is %d, want 300", got)
	}
}

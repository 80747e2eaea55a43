package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
)

// forgeFour writes a snapshot at revision 10, and segments up to 12, 14, 16 and 18, a minute apart.
func forgeFour(t *testing.T, to store.Store, backupID string, recipients ...age.Recipient) *forged {
	f := forge(t, to, backupID, "c1", newYear, 10, recipients...)
	for range 4 {
		f.segment(2, time.Minute)
	}
	return f
}

// nearestOf returns the nearest revisions in an error, and checks that each can be exported.
func nearestOf(t *testing.T, from *export.Source, err error) (revisions []int64) {
	t.Helper()
	unreachable, ok := errors.AsType[*export.Unreachable](err)
	if !ok {
		t.Fatalf("got %v, want an error with the nearest points", err)
	}
	for _, point := range unreachable.Nearest {
		wantError(t, err, point.String())
		must.Equal(t, exportedRevision(t, from, export.Point{Time: point.Time}), point.Revision)
		revisions = append(revisions, point.Revision)
	}
	return revisions
}

func TestABadSegmentIsNamed(t *testing.T) {
	t.Parallel()
	identity := must.Have(age.GenerateX25519Identity())(t)
	for _, recipients := range [][]age.Recipient{nil, {identity.Recipient()}} {
		whole, others := newMemoryStore(), newMemoryStore()
		f := forgeFour(t, whole, ourID, recipients...)
		name, next := f.objects[3].Name, f.objects[4].Name
		content := whole.objects[name]
		foreign := forgeFour(t, others, theirID, recipients...).objects[3].Name

		// The twin has written other values since revision 11, into the same history.
		twin := &forged{t: t, store: others, writer: f.writer, now: newYear, seen: map[int64]time.Time{}}
		twin.at, twin.salt = twin.snapshot(10).Position, "twin"
		twin.segment(2, time.Minute)
		twin.salt = ""
		twin.segment(2, time.Minute)
		twin.segment(2, time.Minute)

		for what, test := range map[string]struct {
			content []byte
			want    string
		}{
			"missing":   {nil, "revisions 15 to 16 are missing before " + whole.URL(next)},
			"empty":     {[]byte{}, name + " is cut short"},
			"cut":       {content[:len(content)-1], name + " is cut short"},
			"halved":    {content[:len(content)/2], name + " is cut short"},
			"altered":   {bytes.Replace(content, content[180:184], []byte("XXXX"), 1), name + " is altered"},
			"reordered": {whole.objects[next], name + " is renamed or out of order, since it was written as " + path.Base(next)},
			"foreign":   {others.objects[foreign], name + " is from another history or cluster"},
			"diverged":  {others.objects[name], name + " does not continue"},
			"newer":     {bytes.Replace(content, []byte("backup 1"), []byte("backup 2"), 1), name + " has format version 2"},
			"junk":      {[]byte("<html>Not found</html>\n"), name + " is not an object of a backup"},
		} {
			t.Run(fmt.Sprint(what, len(recipients)), func(t *testing.T) {
				bucket := newMemoryStore()
				maps.Copy(bucket.objects, whole.objects)
				if bucket.objects[name] = test.content; test.content == nil {
					delete(bucket.objects, name)
				}
				opened := openStore(t, bucket, identity)
				for _, point := range []export.Point{{}, {Revision: 15}, {Time: f.seen[15]}} {
					err := exportError(t, opened, point)
					wantError(t, err, test.want)
					must.Equal(t, nearestOf(t, opened, err), []int64{14})
				}
				_, err := openStore(t, bucket).CheckDigests(t.Context())
				wantError(t, err, test.want)
			})
		}
	}
}

func TestEveryByteOfAnObjectIsChecked(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	o := f.objects[1]
	read := func(content []byte) error {
		r, err := backup.NewReader(bytes.NewReader(content), f.writer.History, o)
		if err == nil {
			_, err = r.Segment(nil, func(*backup.Record) error { return nil })
		}
		return err
	}
	content := bucket.objects[o.Name]
	must.Check(t, read(content))
	for i := range content {
		altered := bytes.Clone(content)
		altered[i] ^= 1 << (i % 8)
		if !backup.IsFault(read(altered)) || !backup.IsFault(read(content[:i])) {
			t.Fatalf("damage at byte %d gives %v and %v", i, read(altered), read(content[:i]))
		}
	}
}

func TestTheNearestPointIsChecked(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	f.snapshot(18)
	f.segment(2, time.Minute)
	delete(bucket.objects, f.objects[3].Name)
	bucket.objects[f.objects[2].Name][200]++

	opened := openStore(t, bucket)
	must.Equal(t, nearestOf(t, opened, exportError(t, opened, export.Point{Revision: 15})), []int64{12, 18})
	must.Equal(t, exportedRevision(t, opened, export.Point{}), 20)
	contents := must.Have(opened.List(t.Context()))(t)
	must.Equal(t, []int64{contents.Ranges[0].ToRevision, contents.Ranges[1].FromRevision}, []int64{14, 18})
	must.Equal(t, len(contents.Notes), 1)
}

func TestAPointOutsideTheRanges(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	opened := openStore(t, bucket)
	for point, want := range map[export.Point]int64{
		{Revision: 9}: 10, {Revision: 19}: 18, {Time: newYear.Add(-time.Nanosecond)}: 10, {Time: f.now.Add(time.Nanosecond)}: 18,
	} {
		err := exportError(t, opened, point)
		wantError(t, err, "outside", "from revision 10 at 2027-01-01T00:00:00Z to revision 18 at 2027-01-01T00:04:00Z")
		must.Equal(t, nearestOf(t, opened, err), []int64{want})
	}
	wantError(t, exportError(t, opened, export.Point{Revision: 12, Time: newYear}), "give only one")
}

func TestDamageIsBridged(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	damaged := f.snapshot(18).Object
	heartbeat := f.segment(0, time.Minute)
	second := *f
	doubled := f.segment(2, time.Minute)
	second.segment(3, 2*time.Minute)
	for _, o := range []backup.Object{damaged, heartbeat, doubled} {
		bucket.objects[o.Name][o.Size-100]++
	}

	result := must.Have(openStore(t, bucket).Export(t.Context(), export.Point{}, filepath.Join(t.TempDir(), "export.db")))(t)
	must.Equal(t, result.Revision, 21)
	must.Equal(t, len(result.Damaged), 3)
	wantError(t, errors.New(strings.Join(result.Notes, "\n")), damaged.Name+" is altered", "reached from "+bucket.URL(f.objects[0].Name))
}

func TestALostSnapshotGivesNoOlderState(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forgeFour(t, bucket, ourID)
	f.now = f.now.Add(time.Minute)
	ahead := f.snapshot(25).Object
	bucket.objects[ahead.Name][200]++
	opened := openStore(t, bucket)
	err := exportError(t, opened, export.Point{})
	wantError(t, err, ahead.Name+" is altered")
	must.Equal(t, nearestOf(t, opened, err), []int64{18})

	next := forge(t, bucket, ourID, "c1", newYear.Add(time.Hour), 30)
	next.segment(1, time.Minute)
	delete(bucket.objects, next.objects[0].Name)
	opened = openStore(t, bucket)
	err = exportError(t, opened, export.Point{})
	wantError(t, err, "the snapshot before the changes in "+bucket.URL(next.writer.History.Folder)+" is missing")
	must.Equal(t, nearestOf(t, opened, err), []int64{18})
}

func TestAWrongKey(t *testing.T) {
	t.Parallel()
	bucket, old, current := newMemoryStore(), must.Have(age.GenerateX25519Identity())(t), must.Have(age.GenerateX25519Identity())(t)
	f := forgeFour(t, bucket, ourID, old.Recipient())
	f.writer.Recipients = []age.Recipient{current.Recipient()}
	last := f.segment(2, time.Minute)
	for name, content := range bucket.objects {
		if bytes.Contains(content, []byte("secret")) || bytes.Contains(content, []byte("/key/")) {
			t.Errorf("%s holds plain data", name)
		}
	}

	wantError(t, exportError(t, openStore(t, bucket), export.Point{}), f.objects[0].Name+" is encrypted; give", "no other point")
	must.Equal(t, errors.Is(exportError(t, openStore(t, bucket, current), export.Point{}), backup.ErrWrongKey), true)
	opened := openStore(t, bucket, old)
	err := exportError(t, opened, export.Point{})
	wantError(t, err, last.Name+" is encrypted for other keys")
	must.Equal(t, nearestOf(t, opened, err), []int64{18})
	must.Equal(t, exportedRevision(t, openStore(t, bucket, old, current), export.Point{}), 20)
	must.Equal(t, must.Have(openStore(t, bucket).CheckDigests(t.Context()))(t).Revision, 20)
}

func TestKeysAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	identity, dir := must.Have(age.GenerateX25519Identity())(t), t.TempDir()
	text := "# created: today\r\n\r\n " + identity.String() + " \r\n"
	for name, content := range map[string]string{
		"bom": "\ufeff" + text, "bare": identity.String(), "other": "not a key",
		"utf16": must.Have(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))(t),
	} {
		must.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	must.Equal(t, len(must.Have(backup.ReadIdentities(dir))(t)), 3)
	_, err := backup.ReadIdentities(filepath.Join(dir, "other"))
	wantError(t, err, "holds no age identity")
	must.Check(t, os.WriteFile(filepath.Join(dir, "cut"), []byte(identity.String()[:60]), 0o600))
	_, err = backup.ReadIdentities(dir)
	wantError(t, err, "cut has a line")

	must.Equal(t, len(must.Have(backup.ParseRecipients([]string{"# ours\r\n" + identity.Recipient().String() + " \r\n"}))(t)), 1)
	_, err = backup.ParseRecipients([]string{identity.Recipient().String(), identity.String()})
	wantError(t, err, "recipient 2 is a private key")
	must.Equal(t, strings.Contains(err.Error(), identity.String()), false)
	_, err = backup.ParseRecipients([]string{identity.Recipient().String(), must.Have(age.GenerateHybridIdentity())(t).Recipient().String()})
	wantError(t, err, "recipients of one kind")
}

func TestSeveralClustersAreNotGuessedAt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	forgeFour(t, store.Dir(dir), ourID)
	theirs := forge(t, store.Dir(dir), theirID, "c1", newYear.Add(time.Hour), 50).writer.History
	for _, name := range []string{"README", "logs/today", ourID + "/notes.txt", theirs.Folder + "/1.snapshot"} {
		must.Check(t, store.Dir(dir).Put(t.Context(), name, strings.NewReader("not ours")))
	}
	wantError(t, exportError(t, openSource(t, dir), export.Point{}), "2 clusters",
		filepath.Join(dir, ourID)+" (cluster ID c1, until 2027-01-01T00:04:00Z)", filepath.Join(dir, theirID)+" (cluster ID c1, until 2027-01-01T01:00:00Z)")
	must.Equal(t, len(must.Have(openSource(t, dir).List(t.Context()))(t).Ranges), 2)

	// A history that is copied into another cluster's folder is left out, unless that folder has lost its name.
	must.Check(t, os.Rename(filepath.Join(dir, theirs.Folder), filepath.Join(dir, ourID, theirs.Name)))
	must.Equal(t, exportedRevision(t, openSource(t, dir), export.Point{}), 18)
	must.Equal(t, exportedRevision(t, openSource(t, filepath.Join(dir, ourID)), export.Point{}), 18)
	must.Check(t, os.Rename(filepath.Join(dir, ourID), filepath.Join(dir, "copy")))
	wantError(t, exportError(t, openSource(t, filepath.Join(dir, "copy")), export.Point{}), "2 clusters", theirs.Name)
}

func TestHistoriesThatOverlap(t *testing.T) {
	t.Parallel()
	t.Run("after a restore", func(t *testing.T) {
		dir := t.TempDir()
		before := forgeFour(t, store.Dir(dir), ourID)
		after := forge(t, store.Dir(dir), ourID, "c2", newYear.Add(5*time.Minute), 12)
		after.segment(3, time.Minute)
		opened, folder := openSource(t, dir), filepath.Join(dir, before.writer.History.Folder)
		for point, want := range map[export.Point]int64{{}: 15, {Revision: 11}: 11, {Revision: 17}: 17, {Time: before.seen[14]}: 14} {
			must.Equal(t, exportedRevision(t, opened, point), want)
		}
		wantError(t, exportError(t, opened, export.Point{Revision: 14}), "give one of these", folder, after.writer.History.Folder)
		must.Equal(t, nearestOf(t, opened, exportError(t, opened, export.Point{Time: newYear.Add(270 * time.Second)})), []int64{18, 12})
		must.Equal(t, exportedRevision(t, openSource(t, folder), export.Point{Revision: 14}), 14)
		must.Check(t, os.Rename(folder, filepath.Join(dir, "renamed")))
		must.Equal(t, exportedRevision(t, openSource(t, filepath.Join(dir, "renamed")), export.Point{}), 18)
	})
	for _, salt := range []string{"", "twin"} {
		t.Run("at the same time "+salt, func(t *testing.T) {
			bucket := newMemoryStore()
			f := forgeFour(t, bucket, ourID)
			other := forge(t, bucket, ourID, "c1", newYear.Add(time.Minute), 12)
			other.salt = salt
			other.segment(5, 4*time.Minute)
			opened := openStore(t, bucket)
			for point, want := range map[export.Point]int64{{}: 18, {Revision: 15}: 15, {Time: other.seen[16]}: 16} {
				if salt == "" {
					must.Equal(t, exportedRevision(t, opened, point), want)
				} else {
					wantError(t, exportError(t, opened, point), "give one of these", f.writer.History.Folder, other.writer.History.Folder)
				}
			}
			must.Equal(t, exportedRevision(t, opened, export.Point{Revision: 12}), 12)
		})
	}
}

func TestExportOverwritesNothingUnasked(t *testing.T) {
	t.Parallel()
	bucket, dir := newMemoryStore(), t.TempDir()
	forgeFour(t, bucket, ourID)
	file := filepath.Join(dir, "export.db")
	must.Check(t, os.WriteFile(file, []byte("mine"), 0o600))
	_, err := openStore(t, bucket).Export(t.Context(), export.Point{}, file)
	wantError(t, err, "exists already")
	_, err = openStore(t, bucket).Export(t.Context(), export.Point{}, filepath.Join(dir, "absent", "export.db"))
	wantError(t, err, "create it")

	asked := must.Have(export.OpenStore(t.Context(), bucket, export.Options{Overwrite: true}))(t)
	_, err = asked.Export(t.Context(), export.Point{Revision: 99}, file)
	wantError(t, err, "outside")
	must.Equal(t, string(must.Have(os.ReadFile(file))(t)), "mine")

	// What a killed export has left is cleared.
	must.Check(t, store.Dir(dir).Put(t.Context(), ".export.db.partial/work/snapshot.db", strings.NewReader("half")))
	must.Equal(t, must.Have(asked.Export(t.Context(), export.Point{}, file))(t).Revision, 18)
	must.Equal(t, len(must.Have(os.ReadDir(dir))(t)), 1)
}

func TestExportChecksTheRoomFirst(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	name := forgeFour(t, bucket, ourID).objects[0].Name
	before, after, _ := bytes.Cut(bucket.objects[name], []byte(`"bytes":`))
	bucket.objects[name] = resealed(bytes.Join([][]byte{before, after}, []byte(`"bytes":1000000000000`)))
	wantError(t, exportError(t, openStore(t, bucket), export.Point{}), "lacks the space")

	// A size that is only damage does not look like a full disk.
	bucket.objects[name][len(before)+len(`"bytes":`)]++
	wantError(t, exportError(t, openStore(t, bucket), export.Point{}), name+" is altered")
}

// resealed gives an object the digest of its content.
func resealed(object []byte) []byte {
	content := object[:len(object)-65]
	return fmt.Appendf(content, "%x\n", sha256.Sum256(content))
}

func TestAWriterRefusesWhatCannotBeRestored(t *testing.T) {
	t.Parallel()
	bucket := newMemoryStore()
	f := forge(t, bucket, ourID, "c1", newYear, 10)
	segment := must.Have(f.writer.Segment(&bytes.Buffer{}, f.at))(t)
	must.Check(t, segment.Event(f.events(11)[0], newYear))
	wantError(t, segment.Event(f.events(13)[0], newYear), "revision 13 cannot follow revision 11")
	_, _, err := segment.Close(newYear)
	wantError(t, err, "cannot follow")

	file, content := must.Have(os.CreateTemp(t.TempDir(), ""))(t), f.database(20)
	defer func() { _ = file.Close() }()
	content[len(content)-1]++
	must.Have(file.Write(content))(t)
	wantError(t, must.Have(f.writer.Snapshot(file, newYear))(t).Put(t.Context(), bucket), "corrupt")
	must.Equal(t, len(bucket.objects), 1)
}

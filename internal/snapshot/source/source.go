// Package source finds and checks the database in a snapshot, in the forms in which people and other tools
// store snapshots.
//
// A source is a snapshot, a member's own database or a data directory. It may be compressed, or be in an
// archive or a directory beside other files. A source is never modified.
package source

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

var (
	errNoDatabase   = errors.New("the snapshot is cut short, or does not hold a database that etcd can open; decrypt it if it is encrypted, or else use another full snapshot")
	errNothingInDir = errors.New("the directory holds no backups, and no snapshot that etcd can open; name one snapshot, or a directory with a cluster's folder, such as a rehearsal's DIR/backups")
)

// layouts are the patterns at which a directory may hold databases. The directory may be a folder of
// snapshots, a data directory, a member directory or its backup directory, or the parent of a data directory,
// as with k3s and etcd-druid.
var layouts = []string{"*", "member/snap/db", "snap/db", "*/member/snap/db"}

var besideMember = regexp.MustCompile(`^/(member/snap|removed-[^/]*|before-restore-[^/]*)/`)

// Database is a plain file that has passed every check.
type Database struct {
	Contents
	Path string
	Size int64
	// From names the file that the database came from, and its name within an archive.
	From string
	// Digest identifies the database's records, however the database was packed.
	Digest string
	// Sealed is true if the database came with etcd's digest. A member's own database has no digest, so
	// damage within a value cannot be detected.
	Sealed bool
	// OneMeta is true if one of the two meta pages is damaged, so the database may lack its last transaction.
	OneMeta bool
	// Replayed is true if changes were added to a snapshot. No compaction has then removed any of them.
	Replayed bool
	// Applied is how many requests were added from the log beside a member's own database. Path is then a copy.
	Applied int
	// LogFault says why that log could not be applied to its end.
	LogFault string

	checked fs.FileInfo
}

// found is a database in a file. Its name is "." unless the file is an archive.
type found struct{ file, name string }

func (f found) String() string { return path.Join(f.file, f.name) }

// Open finds and checks the database in a source. If the database must be unpacked, or a member's log must be
// applied to it, Open creates scratchDir for it. The caller removes scratchDir.
func Open(source, scratchDir string) (*Database, error) {
	chosen, err := choose(source)
	if err != nil {
		return nil, err
	}
	db := &Database{Path: chosen.file, From: chosen.String()}
	if !isPlain(chosen.file) {
		db.Path = filepath.Join(scratchDir, "unpacked.db")
		if err := os.MkdirAll(scratchDir, 0o700); err != nil {
			return nil, err
		}
		err := scanner(func(name string, database io.Reader) error {
			if name != chosen.name {
				return nil
			}
			return fsutil.WriteFile(db.Path, database)
		}).file(chosen.file)
		if err != nil {
			return nil, err
		}
	}
	err = db.check()
	if changed := db.Unchanged(); changed != nil {
		return nil, changed
	}
	if err != nil {
		return db, err
	}
	return db.withLog(scratchDir)
}

// Unchanged returns an error if the file has been written to since its check began.
func (d *Database) Unchanged() error {
	now, err := os.Stat(d.Path)
	if err == nil && d.checked != nil && !now.ModTime().Equal(d.checked.ModTime()) {
		return fmt.Errorf("%s is being written to; if an etcd runs on it, take a snapshot with etcdctl snapshot save", d.Path)
	}
	return err
}

func (d *Database) check() error {
	file, err := os.Open(d.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if d.checked, err = file.Stat(); err != nil {
		return err
	}
	// A database consists of whole pages, and etcd's snapshot call appends their digest.
	d.Size = d.checked.Size()
	if d.Sealed = d.Size%512 == sha256.Size; !d.Sealed && d.Size%512 != 0 {
		return snapshot.ErrCutShort
	}
	p, err := openPages(file, d.Size)
	if err != nil {
		return err
	}

	if d.OneMeta = p.oneMeta; d.Sealed {
		d.Digest, err = snapshot.NewVerifier(file).Finish()
	} else {
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		d.Digest = hex.EncodeToString(sum.Sum(nil))
	}
	if err != nil {
		return err
	}
	return d.read(p, false)
}

func isPlain(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head := make([]byte, headSize)
	n, _ := io.ReadFull(file, head)
	return isDatabase(head[:n])
}

// choose returns the one database in a source. It never guesses which of several snapshots is meant.
func choose(source string) (found, error) {
	files, err := filesOf(source)
	if err != nil {
		return found{}, err
	}
	var all []found
	for _, file := range files {
		err := scanner(func(name string, _ io.Reader) error {
			all = append(all, found{file, name})
			return nil
		}).file(file)
		if err != nil {
			return found{}, err
		}
	}

	for _, member := range all {
		// A data directory also holds backup directories, and databases that a leader has sent.
		dataDir, isMember := strings.CutSuffix("/"+member.String(), "/member/snap/db")
		if isMember && !slices.ContainsFunc(all, func(other found) bool {
			return !besideMember.MatchString(strings.TrimPrefix("/"+other.String(), dataDir))
		}) {
			return member, nil
		}
	}
	switch {
	case len(all) == 1:
		return all[0], nil
	case len(all) == 0 && slices.Contains(files, source):
		return found{}, errNoDatabase
	case len(all) == 0:
		return found{}, errNothingInDir
	default:
		return found{}, fmt.Errorf("there are %d databases to choose from, such as %s and %s; give only the one that you mean", len(all), all[0], all[len(all)-1])
	}
}

// filesOf returns the files in a source that may hold a database.
func filesOf(source string) (files []string, err error) {
	switch info, err := os.Stat(source); {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular() && info.Size() == 0:
		return nil, snapshot.ErrCutShort
	case info.Mode().IsRegular():
		return []string{source}, nil
	case !info.IsDir():
		return nil, fmt.Errorf("%s is neither a file nor a directory; save the snapshot in a file first", source)
	}
	if _, err := os.ReadDir(source); err != nil {
		return nil, err // Glob would take a directory that it may not read for an empty one
	}
	for _, pattern := range layouts {
		names, _ := fs.Glob(os.DirFS(source), pattern) // only a bad pattern fails
		for _, name := range names {
			name = filepath.Join(source, name)
			if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
				files = append(files, name)
			}
		}
	}
	return files, nil
}

package local

import (
	"crypto/sha256"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// Lister lists a directory's snapshots with their revisions. It reads a few pages of each snapshot, once. The zero
// value is ready.
type Lister struct {
	revisions map[snapshot.File]int64
}

// List returns the snapshots in dir, oldest first. It leaves out a file that is cut short or cannot be read, since
// nobody could restore that file.
func (l *Lister) List(dir string) (saved []v1.SavedSnapshot) {
	files, _ := snapshot.Files(dir) // the next snapshot reports the error
	revisions := map[snapshot.File]int64{}
	for _, f := range files {
		revision, known := l.revisions[f]
		if !known {
			var err error
			if revision, err = source.Revision(filepath.Join(dir, f.Name)); err != nil || f.Size%512 != sha256.Size {
				continue
			}
		}
		// A cluster that has had no write is at revision 1, which its database does not record.
		revisions[f] = max(revision, 1)
		saved = append(saved, describe(dir, f.Name, revisions[f], f.Size))
	}
	l.revisions = revisions
	return saved
}

// describe returns a snapshot as the API server stores it, in whole seconds, so that a status at rest compares equal.
func describe(dir, name string, revision, bytes int64) v1.SavedSnapshot {
	clusterID, at, _ := snapshot.ParseName(name)
	return v1.SavedSnapshot{Location: filepath.Join(dir, name), ClusterID: clusterID, Time: metav1.NewTime(at.Truncate(time.Second)), Revision: revision, Bytes: bytes}
}

package source

import "io"

// Revisions returns the revision that etcd would serve from a database, and the revision of its latest compaction.
// It reads only a few pages, so the database may be in a bucket.
func Revisions(database io.ReaderAt, size int64) (revision, compaction int64, err error) {
	p, err := openPages(database, size)
	if err != nil {
		return 0, 0, err
	}
	found := map[string]*Contents{}
	buckets := &walk{pages: p, visit: func(bucket entry) error {
		name := string(bucket.key)
		if name != "key" && name != "meta" {
			return nil
		}
		found[name] = &Contents{}
		return (&walk{pages: p, onlyLast: name == "key", visit: func(row entry) error { return found[name].note(name, row) }}).bucket(bucket.value)
	}}
	if err := buckets.from(p.root); err != nil {
		return 0, 0, err
	}
	if len(found) < 2 {
		return 0, 0, errNoDatabase
	}
	// A new cluster is at revision 1, and has no row.
	return max(found["key"].Revision, found["meta"].Revision, 1), found["meta"].Revision, nil
}

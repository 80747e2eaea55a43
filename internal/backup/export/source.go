// Package export lists what a source can restore, and writes any of its points as an ordinary snapshot file.
//
// A source is a bucket's prefix, a cluster's folder, a history's folder, a directory like one of those, or one
// snapshot in any form. It is never modified, and no cluster is needed.
package export

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// mostForeign is how many entries of a folder are read in the search for a history, before the folder is taken
// for somebody else's.
const mostForeign = 1000

// Options configure a Source.
type Options struct {
	Credentials store.Credentials
	Identities  []age.Identity
	// ClusterID, if it is set, is the cluster that a time or the newest point is taken from. Only a point from before
	// that cluster's first backup comes from another cluster.
	ClusterID string
	// ScratchDir is where a snapshot is unpacked if it is only checked. The default is the directory for temporary
	// files. Export works beside the file that it writes.
	ScratchDir string
	// Overwrite lets Export replace an existing file, once the new one is whole.
	Overwrite bool
	// Waiting, if it is set, lets Export wait for a time that a running worker is about to upload. It is called
	// before the wait, with the end of the backups and the time until their next object is overdue.
	Waiting func(end backup.Point, left time.Duration)
}

// Source is an open source. It is not safe for concurrent use.
type Source struct {
	options Options
	store   store.Store
	// one is set if the source is one snapshot. Its size is 0 for a directory, such as a data directory.
	one *store.Entry
	// histories may be of several clusters.
	histories backup.Catalog
	// plain has a listing for each cluster ID, with the snapshots that are not in any history.
	plain backup.Catalog
	notes []string
}

// Open finds the backups in a source, which is a bucket's URL or a path. The caller must close the Source.
func Open(ctx context.Context, source string, options Options) (*Source, error) {
	s, err := store.Open(ctx, source, options.Credentials)
	if err != nil {
		return nil, err
	}
	opened, err := OpenStore(ctx, s, options)
	if err != nil {
		s.Close()
	}
	return opened, err
}

// OpenStore is Open for a store that is open already. Closing the Source closes the store.
func OpenStore(ctx context.Context, from store.Store, options Options) (*Source, error) {
	s := &Source{options: options, store: from}
	// Keys that may read one object need not be allowed to list.
	entry, statErr := from.Stat(ctx, "")
	if statErr == nil && entry.Size > 0 {
		s.one = &entry
		return s, nil
	}
	if err := s.find(ctx); err != nil {
		if errors.Is(err, store.ErrForbidden) && errors.Is(statErr, store.ErrForbidden) && path.Ext(s.baseName()) != "" {
			err = statErr
		}
		return nil, err
	}
	if len(s.histories)+len(s.plain) > 0 {
		return s, nil
	}
	if store.IsURL(s.url()) && statErr != nil {
		return nil, fmt.Errorf("%s does not exist, or holds no backups; check the URL against status.backup.location or status.snapshot", s.url())
	}
	if _, err := os.Stat(s.url()); err != nil && statErr != nil {
		return nil, err
	}
	s.one = &store.Entry{}
	return s, nil
}

// Close releases the Source.
func (s *Source) Close() { s.store.Close() }

// IsSnapshot reports whether the source is one snapshot, so that it has no other point to choose.
func (s *Source) IsSnapshot() bool { return s.one != nil }

func (s *Source) url() string { return s.store.URL("") }

// baseName returns the last part of the source's path.
func (s *Source) baseName() string {
	if place, err := bucketurl.ParseSource(s.url()); err == nil {
		return path.Base(place.Path)
	}
	absolute, _ := filepath.Abs(s.url()) // without it, the folder is taken for a renamed one
	return filepath.Base(absolute)
}

// find lists the source, which may be at any of the three levels of the layout.
func (s *Source) find(ctx context.Context) error {
	self, _ := backup.ParseHistory(s.baseName())
	self.Folder = ""
	var histories []backup.History
	var folders []string
	isHistory := false
	for entry, err := range s.store.List(ctx, "") {
		if err != nil {
			return err
		}
		h, namesHistory := backup.ParseHistory(entry.Name)
		_, namesSnapshot := self.ParseObject(entry.Name)
		switch {
		case !entry.IsFolder && namesSnapshot:
			isHistory = true
		case !entry.IsFolder:
			s.addPlain(entry)
		case namesHistory:
			histories = append(histories, h)
		case entry.Name != "lost+found" && !strings.HasPrefix(entry.Name, "."):
			folders = append(folders, entry.Name)
		}
	}
	histories = s.withoutCopies(s.baseName(), histories)
	if isHistory || self.Name != "" {
		histories, folders = []backup.History{self}, nil
	}
	for _, folder := range folders {
		found, err := s.historiesIn(ctx, folder)
		if err != nil {
			return err
		}
		histories = append(histories, s.withoutCopies(folder, found)...)
	}
	var err error
	s.histories, err = backup.ListHistories(ctx, s.store, histories)
	return err
}

func (s *Source) historiesIn(ctx context.Context, folder string) (histories []backup.History, err error) {
	foreign := 0
	for entry, err := range s.store.List(ctx, folder) {
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, store.ErrForbidden) {
			s.notes = append(s.notes, fmt.Sprintf("%s may not be read, and is left out", s.store.URL(folder)))
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if h, ok := backup.ParseHistory(entry.Name); ok && entry.IsFolder {
			histories = append(histories, h)
		} else if foreign++; foreign > mostForeign && len(histories) == 0 {
			break
		}
	}
	return histories, nil
}

// withoutCopies leaves out the histories that were copied into a cluster's folder from another cluster's. If the
// folder has been renamed, nothing tells which are the copies.
func (s *Source) withoutCopies(folder string, histories []backup.History) []backup.History {
	owner := backup.Owner(folder)
	if !slices.ContainsFunc(histories, func(h backup.History) bool { return h.Owner == owner }) {
		return histories
	}
	return slices.DeleteFunc(histories, func(h backup.History) bool {
		if h.Owner != owner {
			s.notes = append(s.notes, fmt.Sprintf("%s is from another cluster's folder, and is left out", s.store.URL(h.Folder)))
		}
		return h.Owner != owner
	})
}

// severalClusters returns a message that lists the clusters of the source, or "" if there is only one.
func (s *Source) severalClusters(ctx context.Context) (string, error) {
	type place struct{ folder, owner string }
	var places []place
	clusters, owners := map[place]backup.Catalog{}, map[string]int{}
	for _, l := range s.histories {
		at := place{strings.TrimPrefix(path.Dir(l.Folder), "."), l.Owner}
		if clusters[at] == nil {
			places, owners[at.folder] = append(places, at), owners[at.folder]+1
		}
		clusters[at] = append(clusters[at], l)
	}
	if len(places) < 2 {
		return "", nil
	}
	var choices []string
	for _, at := range places {
		newest, err := clusters[at].Newest(ctx, s.store)
		if err != nil {
			return "", err
		}
		if newest == nil {
			continue
		}
		folder := at.folder
		if owners[folder] > 1 {
			folder = newest.Folder
		}
		choices = append(choices, fmt.Sprintf("%s (cluster ID %s, until %s)", s.store.URL(folder), newest.ClusterID, backup.FormatTime(newest.End().Time)))
	}
	if len(choices) < 2 {
		return "", nil
	}
	return fmt.Sprintf("%s holds the backups of %d clusters; give one of these as the source: %s", s.url(), len(choices), strings.Join(choices, ", ")), nil
}

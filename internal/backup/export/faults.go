package export

import (
	"fmt"
	"slices"
	"sync"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// faults are the objects that have turned out to be unusable, in the order in which they were found.
type faults struct {
	mutex  sync.Mutex
	names  map[string]bool
	errors []error
}

func (f *faults) add(o backup.Object, url string, fault error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.names == nil {
		f.names = map[string]bool{}
	}
	f.names[o.Name], f.errors = true, append(f.errors, fmt.Errorf("%s %w", url, fault))
}

func (f *faults) has(o backup.Object) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.names[o.Name]
}

func (f *faults) messages() (messages []string) {
	for _, err := range f.errors {
		messages = append(messages, err.Error())
	}
	return messages
}

// without returns a copy of a listing that has only the objects that may still be usable.
func (f *faults) without(l *backup.Listing) *backup.Listing {
	return &backup.Listing{
		History:   l.History,
		Snapshots: slices.DeleteFunc(slices.Clone(l.Snapshots), f.has),
		Segments:  slices.DeleteFunc(slices.Clone(l.Segments), f.has),
	}
}

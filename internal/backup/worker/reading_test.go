package worker

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

// These are the replies of a faulty etcd, which the tests with real etcd cannot bring about.
func TestAWatchMustContinueTheHistory(t *testing.T) {
	reply := func(fragment bool, revisions ...int64) (r etcd.Reply) {
		for _, revision := range revisions {
			r.Events = append(r.Events, eventOf(revision))
		}
		r.Fragment = fragment
		return r
	}
	for name, test := range map[string]struct {
		replies []etcd.Reply
		// spooled is the last revision that may go to the bucket.
		spooled int64
		isGap   bool
	}{
		"whole":                         {[]etcd.Reply{reply(false, 5, 5, 6), reply(false, 7, 7)}, 7, false},
		"in fragments":                  {[]etcd.Reply{reply(true, 5), reply(true, 5, 6), reply(true, 6, 7)}, 6, false},
		"a revision is missing":         {[]etcd.Reply{reply(false, 5, 5, 6, 8)}, 6, true},
		"a revision comes twice":        {[]etcd.Reply{reply(false, 5, 5, 6), reply(false, 6)}, 6, true},
		"the last revision lacks a row": {[]etcd.Reply{reply(false, 5, 6)}, 5, true},
		"the last revision is skipped":  {[]etcd.Reply{reply(false, 6)}, 5, true},
	} {
		t.Run(name, func(t *testing.T) {
			marker := backup.NewMarker(nil)
			for _, event := range []*mvccpb.Event{eventOf(5), eventOf(5)} {
				must.Check(t, marker.Add(event))
			}
			f := &follower{line: &line{session: &session{}, spool: newTestSpool(t, t.TempDir())}, revision: 5, mark: marker.Sum()}
			r := newReading(f, nil, nil, confirmation{}, false)
			var err error
			for _, next := range test.replies {
				err = r.take(received{Reply: next})
			}
			must.Check(t, r.flushWhole())
			must.Equal(t, errors.As(err, new(*gap)), test.isGap)
			must.Equal(t, f.revision, test.spooled)
		})
	}
}

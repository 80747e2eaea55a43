package backup

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// Mark is a short digest that tells revisions with the same number apart. The zero Mark is unknown.
type Mark [8]byte

// Known reports whether the mark can be compared.
func (m Mark) Known() bool { return m != Mark{} }

// Contradicts reports whether both marks are known, and differ.
func (m Mark) Contradicts(other Mark) bool { return m.Known() && other.Known() && m != other }

// MarshalText returns the mark in hexadecimal.
func (m Mark) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, m[:]), nil }

// UnmarshalText is the reverse of MarshalText.
func (m *Mark) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(m)) {
		return errors.New("a mark has 16 digits")
	}
	_, err := hex.Decode(m[:], text)
	return err
}

// Position is the end of what a history holds, and so the start of its next segment.
type Position struct {
	Point
	// Mark is the digest of the revision's events. It is unknown if a snapshot no longer had them.
	Mark Mark
	// Link is a digest of the marks of all revisions in the stream of segments so far. It is unknown at a snapshot.
	Link Mark
}

// next returns the position after one more revision, at the same time.
func (p Position) next(mark Mark) Position {
	var both [2 * len(mark)]byte
	copy(both[copy(both[:], p.Link[:]):], mark[:])
	link := sha256.Sum256(both[:])
	p.Revision, p.Mark, p.Link = p.Revision+1, mark, Mark(link[:])
	return p
}

// Marker computes the Mark of a revision. A worker that resumes a history watches the last revision again, and
// goes on only if its mark is the one in the bucket.
type Marker struct {
	sum    hash.Hash
	record []byte
}

// NewMarker returns a Marker for the key of a Writer.
func NewMarker(key []byte) *Marker {
	// The prefix keeps the HMAC's key apart from the plain hash of the CA's key, which is in the bucket.
	return &Marker{sum: hmac.New(sha256.New, append([]byte("etcdplan backup mark\n"), key...))}
}

// Add adds the revision's next event.
func (m *Marker) Add(event *mvccpb.Event) error {
	kind, pair := Put, event.GetKv()
	if event.GetType() == mvccpb.DELETE {
		kind, pair = Delete, &mvccpb.KeyValue{Key: pair.GetKey()}
	}
	var err error
	m.record, err = proto.MarshalOptions{}.MarshalAppend(appendHead(m.record[:0], kind, proto.Size(pair)), pair)
	m.sum.Write(m.record)
	return err
}

// addRow adds an event as etcd's database holds it.
func (m *Marker) addRow(kind Kind, row []byte) {
	m.record = appendHead(m.record[:0], kind, len(row))
	m.sum.Write(m.record)
	m.sum.Write(row)
}

// Sum returns the mark of the events so far, and begins the next revision.
func (m *Marker) Sum() Mark {
	defer m.sum.Reset()
	return Mark(m.sum.Sum(nil))
}

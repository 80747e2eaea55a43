package backup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"strconv"
	"strings"
	"sync"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdplan/etcdplan/internal/backup/store"
)

// Fault says why an object cannot be used, as opposed to a failure of the store or the disk. Its text follows the
// object's name.
type Fault string

func (f Fault) Error() string { return string(f) }

// These are the faults whose text is fixed.
const (
	ErrMissing    Fault = "is missing"
	ErrCutShort   Fault = "is cut short, or its end is overwritten"
	ErrAltered    Fault = "is altered, since it does not match its digest"
	ErrNotABackup Fault = "is not an object of a backup, or its beginning is overwritten"
	ErrMalformed  Fault = "matches its digest, but its content is not valid"
	ErrDiverged   Fault = "does not continue the objects before it, so it is from another cluster with the same ID"
	ErrNoIdentity Fault = "is encrypted; give the age identity of one of its recipients"
	ErrWrongKey   Fault = "is encrypted for other keys; give the age identity of one of its recipients"
)

// IsFault reports whether an error is a Fault.
func IsFault(err error) bool { return errors.As(err, new(Fault)) }

// smallObject is the size up to which an object is read to its end, only to tell a wrong key from damage.
const smallObject = 64 << 20

var decoders = sync.Pool{New: func() any {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow), zstd.WithDecoderLowmem(false)) // the options are valid
	return decoder
}}

// Reader reads one object. Nothing that it has given can be trusted until its method has returned nil. Only one of
// Check, Snapshot and Segment may be called.
type Reader struct {
	object Object
	head   header
	body   *body
}

// NewReader reads an object's header. If h has no name, the object may be from any history. If o is the zero
// Object, it may have any name.
func NewReader(stream io.Reader, h History, o Object) (*Reader, error) {
	size := 256 << 10
	if o.Size > 0 {
		size = int(min(o.Size+2*trailerSize, int64(size)))
	}
	r := &Reader{object: o, body: &body{stream: bufio.NewReaderSize(stream, size), sum: sha256.New()}}
	first, err := r.body.line()
	number, isOurs := strings.CutPrefix(strings.TrimSuffix(first, "\n"), Magic)
	version, _ := strconv.Atoi(number)
	switch {
	case err != nil && (!IsFault(err) || isOurs || strings.HasPrefix(Magic, first)):
		return nil, err
	case !isOurs || version < formatVersion:
		return nil, ErrNotABackup
	case version > formatVersion:
		return nil, Fault(fmt.Sprintf("has format version %d, and this etcdplan reads only version %d; use a newer etcdplan", version, formatVersion))
	}
	second, err := r.body.line()
	if err != nil {
		return nil, err
	}
	if json.Unmarshal([]byte(second), &r.head) != nil {
		return nil, r.explain(ErrMalformed)
	}
	if h.Name != "" && r.head.History != h.Name {
		return nil, r.explain(Fault(fmt.Sprintf("is from another history or cluster, %q", r.head.History)))
	}
	return r, nil
}

// History returns the name of the history that the object says it is from.
func (r *Reader) History() string { return r.head.History }

// Bytes returns the size of a snapshot once it is unpacked. It is 0 for a segment.
func (r *Reader) Bytes() int64 { return r.head.Bytes }

// Start returns the position at which the object begins.
func (r *Reader) Start() Position { return Position{r.object.From, r.head.Mark, r.head.Link} }

// Check checks the object's digest and name, which needs no key. It returns the position at which the object ends.
func (r *Reader) Check() (Position, error) {
	end, err := r.body.finish()
	if err != nil {
		return Position{}, err
	}
	history, name, _ := strings.Cut(end.Name, "/")
	named, ok := History{}.ParseObject(name)
	switch {
	case !ok || history != r.head.History:
		return Position{}, ErrMalformed
	case r.object.Name != "" && name != r.object.inHistory():
		return Position{}, Fault("is renamed or out of order, since it was written as " + path.Base(name))
	}
	return Position{named.To, end.Mark, end.Link}, nil
}

// explain returns the damage that has caused a fault, or else the fault itself.
func (r *Reader) explain(fault error) error {
	if _, err := r.body.finish(); err != nil {
		return err
	}
	return fault
}

// unpack calls read with the plain body, and then checks the object. An error in reading the body is ErrMalformed.
func (r *Reader) unpack(identities []age.Identity, read func(plain io.Reader) error) (Position, error) {
	var packed io.Reader = r.body
	if r.head.Encrypted {
		var err error
		switch packed, err = Decrypt(packed, identities); {
		case (errors.Is(err, ErrWrongKey) || errors.Is(err, ErrNoIdentity)) && r.object.Size > smallObject:
			return Position{}, err
		case IsFault(err):
			return Position{}, r.explain(err)
		case err != nil:
			return Position{}, r.explain(ErrMalformed)
		}
	}
	decoder := decoders.Get().(*zstd.Decoder)
	defer func() {
		_ = decoder.Reset(nil) // it only drops the stream
		decoders.Put(decoder)
	}()
	if decoder.Reset(packed) != nil {
		return Position{}, r.explain(ErrMalformed)
	}
	if err := read(plainBody{decoder}); IsFault(err) {
		// An object under another's name also has the wrong revisions, and the name is the better explanation.
		if _, cause := r.Check(); cause != nil {
			return Position{}, cause
		}
		return Position{}, err
	} else if err != nil {
		return Position{}, err
	}
	return r.Check()
}

// Decrypt is age.Decrypt, with a Fault for a missing or a wrong key.
func Decrypt(stream io.Reader, identities []age.Identity) (io.Reader, error) {
	if len(identities) == 0 {
		return nil, ErrNoIdentity
	}
	plain, err := age.Decrypt(stream, identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, ErrWrongKey
	}
	return plain, err
}

// plainBody turns the errors of age and zstd into ErrMalformed. The body remembers an error of the store.
type plainBody struct{ io.Reader }

func (p plainBody) Read(buffer []byte) (int, error) {
	n, err := p.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = ErrMalformed
	}
	return n, err
}

// body reads and hashes an object up to its trailer.
type body struct {
	stream *bufio.Reader
	sum    hash.Hash
	// err is the error with which the stream has ended.
	err error
}

func (b *body) line() (string, error) {
	line, err := b.stream.ReadSlice('\n')
	b.sum.Write(line)
	if errors.Is(err, io.EOF) {
		err = ErrCutShort
	} else if errors.Is(err, bufio.ErrBufferFull) {
		err = ErrNotABackup
	}
	return string(line), err
}

func (b *body) Read(buffer []byte) (int, error) {
	if b.err == nil {
		_, b.err = b.stream.Peek(trailerSize + 1)
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.stream.Read(buffer[:min(len(buffer), b.stream.Buffered()-trailerSize)])
	b.sum.Write(buffer[:n])
	return n, err
}

// finish reads the rest of the object, and returns its trailer if the digest matches.
func (b *body) finish() (end trailer, err error) {
	if _, err := io.Copy(io.Discard, b); err != nil {
		return end, err
	}
	tail, _ := b.stream.Peek(b.stream.Buffered())
	if len(tail) != trailerSize || tail[trailerSize-1] != '\n' || tail[trailerSize-digestSize-1] != '\n' {
		return end, ErrCutShort
	}
	line, digest := tail[:trailerSize-digestSize], tail[trailerSize-digestSize:]
	b.sum.Write(line)
	if !bytes.Equal(digest, fmt.Appendf(nil, "%x\n", b.sum.Sum(nil))) {
		return end, ErrAltered
	}
	if json.Unmarshal(line, &end) != nil {
		return end, ErrMalformed
	}
	return end, nil
}

// Get is Store.Get of a whole object, with a Fault for an object that is gone.
func Get(ctx context.Context, s store.Store, o Object) (io.ReadCloser, error) {
	stream, err := s.Get(ctx, o.Name, 0)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrMissing
	}
	return stream, err
}

// Check reads an object from a store, and is otherwise Reader.Check. A Fault does not have the object's name.
func Check(ctx context.Context, s store.Store, h History, o Object) (Position, error) {
	stream, err := Get(ctx, s, o)
	if err != nil {
		return Position{}, err
	}
	defer func() { _ = stream.Close() }()
	r, err := NewReader(stream, h, o)
	if err != nil {
		return Position{}, err
	}
	return r.Check()
}

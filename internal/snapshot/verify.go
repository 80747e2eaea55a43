package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
)

// These errors say how a snapshot is damaged.
var (
	ErrCutShort = errors.New("the snapshot is cut short")
	ErrCorrupt  = errors.New("the snapshot is corrupt")
)

// IsDamage reports whether an error means that the snapshot itself is damaged.
func IsDamage(err error) bool { return errors.Is(err, ErrCutShort) || errors.Is(err, ErrCorrupt) }

// Verifier is a reader that checks a snapshot against the digest at its end, which etcd's own client does not
// do. Reading a damaged snapshot ends in an error, and never in io.EOF.
type Verifier struct {
	stream io.Reader
	hash   hash.Hash
	// tail is not hashed yet, since it may be the digest.
	tail []byte
	size int64
	end  error
}

// NewVerifier returns a Verifier. The stream must be at its first byte.
func NewVerifier(stream io.Reader) *Verifier { return &Verifier{stream: stream, hash: sha256.New()} }

func (v *Verifier) Read(buffer []byte) (int, error) {
	if v.end != nil {
		return 0, v.end
	}
	n, err := v.stream.Read(buffer)
	v.size += int64(n)
	v.take(buffer[:n])
	v.end = err
	if errors.Is(err, io.EOF) {
		v.end = io.EOF
		// A database consists of whole pages.
		if pages := v.size - sha256.Size; pages <= 0 || pages%512 != 0 {
			v.end = ErrCutShort
		} else if !bytes.Equal(v.hash.Sum(nil), v.tail) {
			v.end = fmt.Errorf("%w, since it does not match its digest", ErrCorrupt)
		}
	}
	return n, v.end
}

func (v *Verifier) take(data []byte) {
	if bulk := len(data) - sha256.Size; bulk > 0 {
		v.hash.Write(v.tail)
		v.hash.Write(data[:bulk])
		v.tail, data = v.tail[:0], data[bulk:]
	}
	v.tail = append(v.tail, data...)
	excess := max(0, len(v.tail)-sha256.Size)
	v.hash.Write(v.tail[:excess])
	v.tail = append(v.tail[:0], v.tail[excess:]...)
}

// Err returns the error with which the stream has failed so far, or nil. It distinguishes a failure of the
// stream from a failure of its consumer.
func (v *Verifier) Err() error {
	if v.Whole() {
		return nil
	}
	return v.end
}

// Whole reports whether the stream has been read to its end, and has matched its digest.
func (v *Verifier) Whole() bool { return errors.Is(v.end, io.EOF) }

// Finish reads the rest of the stream, and returns the digest if the snapshot is intact.
func (v *Verifier) Finish() (digest string, err error) {
	if _, err := io.Copy(io.Discard, v); err != nil {
		return "", err
	}
	return hex.EncodeToString(v.tail), nil
}

// Verify checks a file against the digest at its end.
func Verify(path string) error { return verifyUntil(context.Background(), path) }

// verifyUntil is Verify that gives up when ctx ends.
func verifyUntil(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = NewVerifier(guarded{file, ctx.Err}).Finish()
	return err
}

// guarded is a reader that fails as soon as check does.
type guarded struct {
	io.Reader
	check func() error
}

func (g guarded) Read(buffer []byte) (int, error) {
	if err := g.check(); err != nil {
		return 0, err
	}
	return g.Reader.Read(buffer)
}

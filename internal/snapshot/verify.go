package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
)

// The ways in which a snapshot is damaged.
var (
	ErrCutShort = errors.New("the snapshot is cut short")
	ErrCorrupt  = errors.New("the snapshot is corrupt")
)

// IsDamage reports whether an error is the fault of the snapshot's own bytes.
func IsDamage(err error) bool { return errors.Is(err, ErrCutShort) || errors.Is(err, ErrCorrupt) }

// Verifier passes a snapshot through, and checks it against the digest at its end, which
// etcd's own client does not. A damaged one ends in an error, and never in io.EOF.
type Verifier struct {
	stream io.Reader
	hash   hash.Hash
	// tail is not hashed yet, since it may be the digest.
	tail []byte
	size int64
	end  error
}

// NewVerifier needs the stream from its first byte.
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
		// A database is whole pages.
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

// Err is what the stream has failed with so far, as opposed to whatever was reading it.
func (v *Verifier) Err() error {
	if v.Whole() {
		return nil
	}
	return v.end
}

// Whole reports whether the stream has been read to its end, and has matched its digest.
func (v *Verifier) Whole() bool { return errors.Is(v.end, io.EOF) }

// Finish reads what is left, and returns the digest of a snapshot that is whole.
func (v *Verifier) Finish() (digest string, err error) {
	if _, err := io.Copy(io.Discard, v); err != nil {
		return "", err
	}
	return hex.EncodeToString(v.tail), nil
}

// Verify checks a file against the digest at its end.
func Verify(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = NewVerifier(file).Finish()
	return err
}

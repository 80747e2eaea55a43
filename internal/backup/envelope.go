package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"sync"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// An object is a line with Magic and the version, a line with the header, the body, and trailerSize bytes. Those
// are a padded line with the trailer, and a line with the SHA-256 of everything before it.
const (
	// Magic begins every object.
	Magic         = "etcdplan-backup "
	formatVersion = 1
	trailerSize   = 512
	digestSize    = 2*sha256.Size + 1
	// largestWindow bounds a reader's memory.
	window, largestWindow = 2 << 20, 8 << 20
)

// header is what is known before the body is written.
type header struct {
	History   string `json:"history"`
	Encrypted bool   `json:"encrypted"`
	// Bytes is the size of a snapshot once it is unpacked.
	Bytes  int64  `json:"bytes,omitempty"`
	Origin Origin `json:"origin,omitzero"`
	// Mark and Link are those of the revision at which the object begins.
	Mark Mark `json:"mark"`
	Link Mark `json:"link"`
}

// trailer is what is known only after the body is written.
type trailer struct {
	// Name is the history's name, a slash, and the object's name within the history.
	Name string `json:"name"`
	// Mark and Link are those of the revision at which the object ends.
	Mark Mark `json:"mark"`
	Link Mark `json:"link"`
}

// encoders saves allocating megabytes for each heartbeat.
var encoders = sync.Pool{New: func() any {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithZeroFrames(true)) // the options are valid
	return encoder
}}

// Writer writes the objects of one history.
type Writer struct {
	History History
	// Recipients encrypt the objects, if there are any.
	Recipients []age.Recipient
	// Key keys the marks, which are outside the encryption, so that a reader of the bucket cannot test guesses at
	// a value. It must not be in the bucket, and it must stay the same within a history. The public key of etcd's
	// CA is such a key. It is required with Recipients.
	Key []byte
}

// envelope is an object that is being written. Writes go to its body.
type envelope struct {
	*zstd.Encoder
	history History
	out     *bufio.Writer
	sum     hash.Hash
	size    int64
	// encryption is nil if there are no recipients.
	encryption io.WriteCloser
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func (w Writer) begin(to io.Writer, head header) (e *envelope, err error) {
	head.History, head.Encrypted = w.History.Name, len(w.Recipients) > 0
	if _, ok := ParseHistory(head.History); !ok {
		return nil, fmt.Errorf("%q is not the name of a history; the cluster's ID must be in hexadecimal", head.History)
	}
	if head.Encrypted && len(w.Key) == 0 {
		return nil, errors.New("an encrypted backup needs a key for its marks")
	}
	e = &envelope{history: w.History, sum: sha256.New()}
	e.out = bufio.NewWriterSize(writerFunc(func(data []byte) (int, error) {
		e.size += int64(len(data))
		e.sum.Write(data)
		return to.Write(data)
	}), 32<<10)
	fmt.Fprintf(e.out, "%s%d\n", Magic, formatVersion)
	if err := json.NewEncoder(e.out).Encode(head); err != nil {
		return nil, err
	}
	var body io.Writer = e.out
	if head.Encrypted {
		if e.encryption, err = age.Encrypt(e.out, w.Recipients...); err != nil {
			return nil, err
		}
		body = e.encryption
	}
	e.Encoder = encoders.Get().(*zstd.Encoder)
	e.Reset(body)
	return e, nil
}

// end completes the object, and returns it with its name and size.
func (e *envelope) end(o Object, at Position) (Object, error) {
	err := e.Close()
	e.Reset(nil)
	encoders.Put(e.Encoder)
	e.Encoder = nil
	if err == nil && e.encryption != nil {
		err = e.encryption.Close()
	}
	if err != nil {
		return Object{}, err
	}
	line, err := json.Marshal(trailer{Name: path.Join(e.history.Name, o.inHistory()), Mark: at.Mark, Link: at.Link})
	if err != nil {
		return Object{}, err
	}
	fmt.Fprintf(e.out, "%s%s\n", line, bytes.Repeat([]byte(" "), trailerSize-digestSize-len(line)-1))
	err = e.out.Flush()
	fmt.Fprintf(e.out, "%x\n", e.sum.Sum(nil))
	err = cmp.Or(err, e.out.Flush())
	o.Name, o.Size = path.Join(e.history.Folder, o.inHistory()), e.size
	return o, err
}

package source

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"compress/lzw"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

const (
	// headSize is enough bytes to hold the first header of a tar archive.
	headSize = 512
	// maxLayers is ample for a compressed snapshot in a compressed archive.
	maxLayers = 6
)

var errPacking = fmt.Errorf("%w, since it cannot be unpacked", snapshot.ErrCorrupt)

// scanner is called for each database in a file, with the database's name within that file. Formats are
// recognised by content, because tools and people name files freely.
type scanner func(name string, database io.Reader) error

func (found scanner) file(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	stream := bufio.NewReader(file)
	if head, _ := stream.Peek(4); string(head) != "PK\x03\x04" {
		return found.stream("", stream, 0)
	}

	info, err := file.Stat()
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(file, info.Size())
	if errors.Is(err, zip.ErrFormat) {
		return snapshot.ErrCutShort // a zip's list of files is at its end
	} else if err != nil {
		return damage(err)
	}
	for _, member := range archive.File {
		content, err := member.Open()
		if err != nil {
			return damage(err)
		}
		if err := errors.Join(found.stream(member.Name, unpacking{content}, 1), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (found scanner) stream(name string, from io.Reader, layers int) error {
	stream := bufio.NewReader(from)
	head, err := stream.Peek(headSize)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case isDatabase(head):
		return found(path.Clean(name), stream)
	case layers == maxLayers:
		return nil
	case len(head) == headSize && string(head[257:262]) == "ustar":
		return found.tar(name, stream, layers+1)
	}
	plain, err := decompress(head, stream)
	if plain == nil || err != nil {
		return damage(err)
	}
	defer func() { _ = plain.Close() }()
	return found.stream(name, unpacking{plain}, layers+1)
}

func (found scanner) tar(name string, stream io.Reader, layers int) error {
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The checksum of a compressed archive comes after its end.
			_, err = io.Copy(io.Discard, stream)
			return err
		} else if err != nil {
			return damage(err)
		}
		if err := found.stream(path.Join(name, header.Name), unpacking{archive}, layers); err != nil {
			return err
		}
	}
}

// decompress returns a reader of the decompressed stream, or nil if the stream is not compressed.
func decompress(head []byte, stream io.Reader) (io.ReadCloser, error) {
	begins := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case begins("\x1f\x8b\x08"):
		return gzip.NewReader(stream)
	case begins("\x28\xb5\x2f\xfd"), begins("\x50\x2a\x4d\x18"):
		decoder, err := zstd.NewReader(stream, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case begins("\xfd7zXZ\x00"):
		decoder, err := xz.NewReader(stream)
		return io.NopCloser(decoder), err
	case begins("BZh") && bytes.Index(head, []byte("1AY&SY")) == 4:
		return io.NopCloser(bzip2.NewReader(stream)), nil
	}

	// etcd-druid also uses zlib and LZW. Those formats have no reliable magic number, so each is tried.
	for _, open := range []func(io.Reader) (io.ReadCloser, error){zlib.NewReader, openLZW} {
		if reader, err := open(bytes.NewReader(head)); err == nil {
			if plain, _ := io.ReadAll(reader); isDatabase(plain) {
				return open(stream)
			}
		}
	}
	return nil, nil
}

func openLZW(stream io.Reader) (io.ReadCloser, error) { return lzw.NewReader(stream, lzw.LSB, 8), nil }

// unpacking is a reader that reports the errors of a decompressor or an archive as damage to the snapshot.
type unpacking struct{ io.Reader }

func (u unpacking) Read(buffer []byte) (int, error) {
	n, err := u.Reader.Read(buffer)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, damage(err)
}

func damage(err error) error {
	if err = cutShortIfEOF(err); err == nil || snapshot.IsDamage(err) || errors.As(err, new(*fs.PathError)) {
		return err
	}
	return fmt.Errorf("%w (%w)", errPacking, err)
}

func cutShortIfEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return snapshot.ErrCutShort
	}
	return err
}

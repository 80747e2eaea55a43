package source

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// These constants describe bbolt's file format, which is the same in every etcd 3.
const (
	magic = 0xED0CDAED
	// headerSize is the size of a page's header, of each entry after that header, and of a bucket's header.
	headerSize    = 16
	metaSize      = 64
	usualPageSize = 4096

	branchPage, leafPage, metaPage, freelistPage = 0x01, 0x02, 0x04, 0x10
	bucketEntry                                  = 0x01
	noFreelist                                   = ^uint64(0)
)

var (
	native = binary.NativeEndian

	errPages = fmt.Errorf("%w, since its pages do not form a database", snapshot.ErrCorrupt)
)

// pages reads a database without bbolt. bbolt would wait for the lock of a running etcd, and on some kinds of
// damage it crashes in its own goroutine, where the panic cannot be recovered.
type pages struct {
	file           io.ReaderAt
	pageSize       uint64
	root, freelist uint64
	// taken marks the pages that have been reached, so that no page is reached twice.
	taken []bool
	// oneMeta is true if one of the two meta pages is damaged.
	oneMeta bool
}

// entry is a key with its value. A bucket's value says where its entries are.
type entry struct {
	key, value []byte
	isBucket   bool
}

func isDatabase(head []byte) bool {
	return len(head) >= headerSize+4 && native.Uint32(head[headerSize:]) == magic
}

// openPages opens a database at the later of its intact meta pages, as bbolt does.
func openPages(file io.ReaderAt, size int64) (*pages, error) {
	p := &pages{file: file, pageSize: usualPageSize}
	var count, latest uint64
	for id := range uint64(2) {
		page := make([]byte, headerSize+metaSize)
		if _, err := file.ReadAt(page, int64(id*p.pageSize)); err != nil {
			return nil, cutShortIfEOF(err)
		}
		meta, sum := page[headerSize:], fnv.New64a()
		_, _ = sum.Write(meta[:56])
		if sum.Sum64() != native.Uint64(meta[56:]) && !p.oneMeta {
			p.oneMeta = true
			continue
		}
		p.pageSize = uint64(native.Uint32(meta[8:]))
		if native.Uint64(page) != id || native.Uint16(page[8:]) != metaPage || sum.Sum64() != native.Uint64(meta[56:]) || p.pageSize < 512 {
			return nil, errPages
		}
		if transaction := native.Uint64(meta[48:]); transaction >= latest {
			p.root, p.freelist, count, latest = native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[40:]), transaction
		}
	}
	if count > uint64(size)/p.pageSize {
		return nil, snapshot.ErrCutShort
	}
	p.taken = make([]bool, count)
	return p, nil
}

func (p *pages) take(id uint64) bool {
	free := id >= 2 && id < uint64(len(p.taken)) && !p.taken[id]
	if free {
		p.taken[id] = true
	}
	return free
}

// read returns a page together with its overflow pages.
func (p *pages) read(id uint64) ([]byte, error) {
	if !p.take(id) {
		return nil, errPages
	}
	page := make([]byte, p.pageSize)
	if _, err := p.file.ReadAt(page, int64(id*p.pageSize)); err != nil {
		return nil, cutShortIfEOF(err)
	}
	if native.Uint64(page) != id {
		return nil, errPages
	}
	overflow := uint64(native.Uint32(page[12:]))
	for more := range overflow {
		if !p.take(id + 1 + more) {
			return nil, errPages
		}
	}
	page = append(page, make([]byte, overflow*p.pageSize)...)
	_, err := p.file.ReadAt(page[p.pageSize:], int64((id+1)*p.pageSize))
	return page, cutShortIfEOF(err)
}

// takeFree marks the free pages as reached. It fails if a free page is also in use, because the database
// would overwrite that page.
func (p *pages) takeFree() error {
	if p.freelist == noFreelist {
		return nil
	}
	page, err := p.read(p.freelist)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[headerSize:]
	if count == 0xFFFF {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return errPages
	}
	for i := range count {
		if !p.take(native.Uint64(ids[8*i:])) {
			return errPages
		}
	}
	return nil
}

// walk visits one bucket's entries, and checks that they are in order.
type walk struct {
	*pages
	visit func(entry) error
	// onlyLast skips all entries but the last.
	onlyLast bool

	// The next key must be greater than lastKey, and not less than branchKey, the key of the branch that
	// leads to it.
	lastKey, branchKey []byte
}

func (w *walk) bucket(value []byte) error {
	switch {
	case len(value) >= headerSize && native.Uint64(value) != 0:
		return w.from(native.Uint64(value))
	case len(value) >= 2*headerSize:
		return w.page(value[headerSize:]) // a small bucket is within its parent
	default:
		return errPages
	}
}

func (w *walk) from(id uint64) error {
	page, err := w.read(id)
	if err != nil {
		return err
	}
	return w.page(page)
}

func (w *walk) page(page []byte) error {
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if (kind != leafPage && (kind != branchPage || count == 0)) || headerSize*(1+count) > len(page) {
		return errPages
	}
	for i := range count {
		if w.onlyLast && i < count-1 {
			continue
		}
		if err := w.element(page[headerSize*(1+i):], kind == leafPage); err != nil {
			return err
		}
	}
	return nil
}

// element visits one element of a page. It is given the rest of the page, because the position of its key is
// relative to the element.
func (w *walk) element(element []byte, inLeaf bool) error {
	field := func(i int) uint64 { return uint64(native.Uint32(element[4*i:])) }
	start, keySize, valueSize := field(0), field(1), uint64(0)
	if inLeaf {
		start, keySize, valueSize = field(1), field(2), field(3)
	}
	if start+keySize+valueSize > uint64(len(element)) {
		return errPages
	}
	key := element[start:][:keySize]
	if bytes.Compare(key, w.lastKey) <= 0 || bytes.Compare(key, w.branchKey) < 0 {
		return errPages
	}
	if !inLeaf {
		w.branchKey = key
		return w.from(native.Uint64(element[8:]))
	}
	w.lastKey = key
	return w.visit(entry{key, element[start+keySize:][:valueSize], field(0)&bucketEntry != 0})
}

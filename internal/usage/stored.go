package usage

// These describe bbolt, in which etcd keeps one row for each revision of a key.
const (
	pageBytes, pageHeader = 4096, 16
	// filledBytes is how far etcd fills a page before it begins the next.
	filledBytes = pageBytes * 9 / 10
	// rowOverhead is the row's header and revision, and the fields that etcd stores beside the key and the value.
	rowOverhead = 16 + 17 + 16
)

// storedBytes estimates what one revision of a key takes in a defragmented file, if its neighbours have its size.
// That is up to twice its own size, because a leaf holds at least two rows, and takes whole pages.
func storedBytes(keyAndValue int64) int64 {
	row := keyAndValue + rowOverhead
	rows := max(2, (filledBytes-pageHeader)/row)
	pages := (pageHeader + rows*row + pageBytes - 1) / pageBytes
	return pages * pageBytes / rows
}

package review

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize leaves room for a plan that shares its file with a bundle of CRDs.
const maxFileSize = 16 << 20

var errTooLarge = fmt.Errorf("is larger than %d MiB; split it, or move it away from the plans", maxFileSize>>20)

// readText undoes what editors and shells on Windows do to a file: a byte order mark,
// UTF-16 and CRLF.
func readText(reader io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileSize {
		return "", errTooLarge
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

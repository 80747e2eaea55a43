package review

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errTooLarge = fmt.Errorf("is larger than %d MiB; split it, or move it away from the plans", maxFileSize>>20)

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return readText(file)
}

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
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	return strings.ReplaceAll(text, "\n\ufeff", "\n"), nil // files that were joined keep their marks
}

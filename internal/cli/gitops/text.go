package gitops

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// maxFileSize leaves room for a plan that shares its file with a bundle of CRDs.
	maxFileSize = 16 << 20
	// maxFileValues bounds a parser's memory, which is hundreds of bytes for each value.
	maxFileValues = 400_000
)

// ErrTooLarge means that a text exceeds the limits.
var ErrTooLarge = errors.New("split it, or move it away from the plans")

// ReadFile is ReadText for a file.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	return ReadText(file)
}

// ReadText reads a text, and removes what editors and shells on Windows add: a byte order mark, UTF-16 and CRLF. With ErrTooLarge, it
// returns as much as it has read.
func ReadText(reader io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileSize {
		return string(data), fmt.Errorf("is larger than %d MiB; %w", maxFileSize>>20, ErrTooLarge)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", err
	}
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	text = strings.ReplaceAll(text, "\n\ufeff", "\n") // files that were joined keep their marks
	_, err = countValues(text)
	return text, err
}

// Admit rejects a text that exceeds the limits, and must be called before a text is parsed. It also raises the next build's memory
// limit by what parsing the text takes.
func Admit(text string) error {
	values, err := countValues(text)
	if err == nil {
		explainedMemory.Add(int64(values*memoryPerValue + len(text)*memoryPerByte))
	}
	return err
}

// countValues counts the marks that can start a value in YAML.
func countValues(text string) (values int, err error) {
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{', '?':
			values++
		case ':', '-':
			if i+1 < len(text) && (text[i+1] <= ' ' || text[i+1] > '~') {
				values++
			}
		}
	}
	if values > maxFileValues {
		return values, fmt.Errorf("holds more than %d values; %w", maxFileValues, ErrTooLarge)
	}
	return values, nil
}

// MentionsPlans reports whether a text may hold a plan.
func MentionsPlans(text string) bool {
	lower := strings.ToLower(strings.ReplaceAll(text, "\x00", "")) // UTF-32, and UTF-16 with no mark, pad each letter
	return strings.Contains(lower, v1alpha1.GroupVersion.Group) || strings.Contains(lower, strings.ToLower(v1alpha1.PlanKind))
}

// IsEncrypted recognizes a file that is encrypted as a whole.
func IsEncrypted(text string) bool {
	for _, start := range []string{"\x00GITCRYPT", "$ANSIBLE_VAULT", "age-encryption.org/", "-----BEGIN AGE", "-----BEGIN PGP MESSAGE"} {
		if strings.HasPrefix(text, start) {
			return true
		}
	}
	return false
}

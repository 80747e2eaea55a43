package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// largestKeyFile keeps a file that was named by mistake from filling the memory.
const largestKeyFile = 1 << 20

// ParseRecipients parses age public keys. An entry may have comments and several lines. No error quotes an entry,
// which could be a private key.
func ParseRecipients(entries []string) (all []age.Recipient, err error) {
	for i, entry := range entries {
		if strings.Contains(strings.ToUpper(entry), "AGE-SECRET-KEY-") {
			return nil, fmt.Errorf("recipient %d is a private key; give its public key, which age-keygen -y prints", i+1)
		}
		recipients, err := age.ParseRecipients(trimmed(entry))
		if err != nil {
			return nil, fmt.Errorf("recipient %d is not an age public key; give one that begins with age1, as age-keygen -y prints it", i+1)
		}
		all = append(all, recipients...)
	}
	if len(all) > 0 {
		if _, err := age.Encrypt(io.Discard, all...); err != nil {
			return nil, fmt.Errorf("age cannot encrypt to these recipients together (%w); give recipients of one kind", err)
		}
	}
	return all, nil
}

// ReadIdentities reads age identities from a file, or from the files of a directory such as a mounted Secret. In a
// directory, a file with no identity is ignored. The path "" gives no identities. No error quotes a file.
func ReadIdentities(fileOrDir string) (all []age.Identity, err error) {
	if fileOrDir == "" {
		return nil, nil
	}
	files := []string{fileOrDir}
	if entries, err := os.ReadDir(fileOrDir); err == nil {
		files = nil
		for _, entry := range entries {
			// The files of a mounted Secret are links.
			file := filepath.Join(fileOrDir, entry.Name())
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				files = append(files, file)
			}
		}
	}
	for _, file := range files {
		text, err := readText(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read the age identity: %w", err)
		}
		if !strings.Contains(text, "AGE-SECRET-KEY-") {
			continue
		}
		identities, err := age.ParseIdentities(trimmed(text))
		if err != nil {
			return nil, fmt.Errorf("%s has a line that is neither a comment nor a whole age identity; give the file as age-keygen wrote it", file)
		}
		all = append(all, identities...)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s holds no age identity; give the file that age-keygen wrote, with a line that begins with AGE-SECRET-KEY-", fileOrDir)
	}
	return all, nil
}

// readText also reads UTF-16, in which PowerShell saves a command's output.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, largestKeyFile), unicode.BOMOverride(transform.Nop)))
	return string(text), errors.Join(err, file.Close())
}

// trimmed removes the space around each line, which age rejects.
func trimmed(text string) io.Reader {
	var lines strings.Builder
	for line := range strings.Lines(text) {
		lines.WriteString(strings.Trim(line, " \t\r\n\ufeff") + "\n")
	}
	return strings.NewReader(lines.String())
}

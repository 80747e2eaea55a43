package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// These keys of the Secret apply to every store.
const (
	authorityKey = "ca.crt"
	proxyKey     = "HTTPS_PROXY"
)

// maxSecret is the size of the largest Secret that Kubernetes stores.
const maxSecret = 1 << 20

// ReadSecret returns the data of a Secret that is mounted at a directory. With the directory "", it returns no data.
func ReadSecret(dir string) (map[string]string, error) {
	secret := map[string]string{}
	if dir == "" {
		return secret, nil
	}
	// The kubelet replaces the link ..data in one step, so reading behind it never mixes old keys with new ones.
	if current, err := filepath.EvalSymlinks(filepath.Join(dir, "..data")); err == nil {
		dir = current
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the Secret: %w", err)
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		info, err := os.Stat(path)
		if err == nil && (!info.Mode().IsRegular() || info.Size() > maxSecret) {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the Secret: %w", err)
		}
		secret[file.Name()] = string(content)
	}
	return secret, nil
}

// value returns a value of the Secret, without the byte order mark and the line ends that editors add.
func (c Credentials) value(key string) string {
	return strings.TrimSpace(strings.TrimPrefix(c.Secret[key], "\ufeff"))
}

// has reports whether the Secret has any of these keys.
func (c Credentials) has(keys ...string) bool {
	for _, key := range keys {
		if c.value(key) != "" {
			return true
		}
	}
	return false
}

// checkLines returns an error if any of these keys has more than one line.
func (c Credentials) checkLines(keys ...string) error {
	for _, key := range keys {
		if strings.ContainsAny(c.value(key), "\r\n") {
			return fmt.Errorf("the Secret's %s has more than one line; put only the value there", key)
		}
	}
	return nil
}

func lacks(what string) error {
	return fmt.Errorf("the bucket's Secret lacks %s; add what is missing", what)
}

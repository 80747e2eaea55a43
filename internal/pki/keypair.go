package pki

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// KeyPair is a certificate and its private key.
type KeyPair struct {
	CertPEM, KeyPEM []byte
	NotAfter        time.Time
}

// Write saves the pair in dir as name.crt and name.key, which only their owner can read. It creates dir if
// necessary.
func (p KeyPair) Write(dir, name string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := writePrivate(filepath.Join(dir, name+".key"), p.KeyPEM); err != nil {
		return err
	}
	return writePrivate(filepath.Join(dir, name+".crt"), p.CertPEM)
}

// writePrivate writes a file that only its owner can read. It removes an old file first, because overwriting
// would keep the old permissions.
func writePrivate(path string, data []byte) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// recordsFreeWithin is many times what one change of a record takes.
const recordsFreeWithin = 10 * time.Second

// readJSON returns nil if there is no such file.
func readJSON[T any](path string) (*T, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(content, value); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w)", path, err)
	}
	return value, nil
}

// writeJSON replaces a file, unless it is unchanged.
func writeJSON(path string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if held, _ := os.ReadFile(path); err != nil || bytes.Equal(held, content) { // a file that cannot be read is written
		return err
	}
	return fsutil.WriteAtomically(path, content, private)
}

// changeRecords runs a change of epoch.json or nodes.json under a lock. The agent, the standby and the etcdplan
// command all write these files.
func (o Options) changeRecords(change func() error) error {
	path := filepath.Join(o.StateDir, ".records.lock")
	if _, err := os.Stat(path); err != nil {
		if err := errors.Join(os.MkdirAll(o.StateDir, 0o700), os.WriteFile(path, nil, private)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), recordsFreeWithin)
	defer cancel()
	unlock, err := awaitLock(ctx, func() (func(), error) { return fsutil.TryLock(path, syscall.LOCK_EX) })
	if err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer unlock()
	return change()
}

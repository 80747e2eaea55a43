package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
)

// recoveryID matches an ID that is safe in a file's name.
var recoveryID = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_.-]{0,127}$`)

// Exported is the content of recovery-ID.json, with which Export tells a node's agent that it has ended.
type Exported struct {
	// ClusterID is the ID of the cluster that the point is from.
	ClusterID string    `json:"clusterID,omitempty"`
	Time      time.Time `json:"time,omitzero"`
	Revision  int64     `json:"revision,omitempty"`
	// HighestRevision is the highest revision anywhere in the backups.
	HighestRevision int64 `json:"highestRevision,omitempty"`
	// Error says why there is no recovery-ID.db.
	Error string `json:"error,omitempty"`
}

// Export writes a point as recovery-ID.db in dir, and then its description as recovery-ID.json. If the point cannot be
// exported, the description has the cause, and so has the error. If ctx ends first, Export leaves neither file. If it is
// repeated after it has ended, the files stay as they are.
func Export(ctx context.Context, from Backup, dir, id string) (Exported, error) {
	if !recoveryID.MatchString(id) {
		return Exported{}, fmt.Errorf("the recovery's ID %q cannot be part of a file's name", id)
	}
	file, description := filepath.Join(dir, "recovery-"+id+".db"), filepath.Join(dir, "recovery-"+id+".json")
	var exported Exported
	if earlier, err := os.ReadFile(description); err == nil && json.Unmarshal(earlier, &exported) == nil {
		return exported, exported.err()
	}

	exported, err := from.exportTo(ctx, file)
	if ctx.Err() != nil {
		_ = os.Remove(file) // the export has usually not got as far
		return Exported{}, ctx.Err()
	}
	if errors.Is(err, fsutil.ErrLocked) {
		return Exported{}, err
	}
	if err != nil {
		exported = Exported{Error: logs.PlainText(from.explain(err).Error())}
	}
	encoded, _ := json.Marshal(exported) // plain data always encodes
	if err := writeAtomically(description, encoded); err != nil {
		_ = os.Remove(file) // nothing would ever use it
		return Exported{}, cmp.Or(exported.err(), err)
	}
	return exported, exported.err()
}

func (e Exported) err() error {
	if e.Error == "" {
		return nil
	}
	return errors.New(e.Error)
}

func (b Backup) exportTo(ctx context.Context, file string) (Exported, error) {
	options, err := b.options()
	if err != nil {
		return Exported{}, err
	}
	options.Overwrite = true
	backups, err := export.Open(ctx, b.URL, options)
	if err != nil {
		return Exported{}, err
	}
	defer backups.Close()
	highest, err := backups.HighestRevision(ctx)
	if err != nil {
		return Exported{}, err
	}
	result, err := backups.Export(ctx, b.point(), file)
	return Exported{ClusterID: result.ClusterID, Time: result.Time, Revision: result.Revision, HighestRevision: max(highest, result.Revision)}, err
}

func writeAtomically(path string, content []byte) error {
	partial := path + ".partial"
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return fsutil.Sync(filepath.Dir(path))
}

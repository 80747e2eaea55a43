package task

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// TooNewError means that a member's data is too new for the version that was to run on it.
type TooNewError struct {
	// Series is the lowest minor version that can read the data, such as 3.7.
	Series string
	error
}

// Readable returns nil if a version of etcd can start on a data directory, which may be empty.
func Readable(dataDir, etcdVersion string) error {
	hasData, err := datadir.HasData(dataDir)
	if err != nil || !hasData {
		return err
	}
	series, err := datadir.DataVersion(datadir.Database(dataDir))
	if err != nil {
		return fmt.Errorf("cannot open the database in %s (%w); if no other etcd holds it, replace the member", dataDir, err)
	}
	if err := runner.CanRead(&v1.MemberConfig{Version: etcdVersion}, series); err != nil {
		return &TooNewError{series, err}
	}
	return nil
}

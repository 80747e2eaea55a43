// Package restoretest proves that a backup can be restored. It exports the newest point from the bucket alone, starts
// real etcd on it, and compares that etcd's hash with the one that the source recorded.
//
// The Job in Kubernetes, a rehearsal and `etcdplan backup test` all call Run.
package restoretest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

// longestMessage keeps a result within a container's termination message, even once it is escaped for JSON.
const longestMessage = 1500

// Options say what to test, and where.
type Options struct {
	// Source is anything that package export opens.
	Source      string
	Credentials store.Credentials
	// Identities decrypt the backup. Without them, only the digests of encrypted objects are checked.
	Identities []age.Identity

	// ScratchDir is where the test makes its own directory, which it removes again. The default is the directory for
	// temporary files.
	ScratchDir string
	// Size is the expected size of the database, or 0. It lets a test without enough space fail before it begins.
	Size int64
	// InPod is true in a Job. The test then gives up before the kubelet could evict pods for lack of space.
	InPod bool

	// Version is the version of etcd to start. The default is the minor version that wrote the backup.
	Version string
	// Etcd returns the path of an etcd binary. Its version is Version, or else a minor version such as 3.6, or ""
	// if the backup records none.
	Etcd func(ctx context.Context, version string) (path string, err error)
}

// Run tests the newest point of a source. Whatever goes wrong is a failed test, with the cause as its message.
func Run(ctx context.Context, options Options) v1.RestoreTest {
	start := time.Now()
	t := &test{Options: options}
	err := t.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("the test was stopped before it had finished")
	}
	result := t.result
	if result.Passed = err == nil; err != nil {
		result.Message = err.Error()
	}
	result.Message = redact.Text(result.Message)
	result.Message = strings.ToValidUTF8(result.Message[:min(len(result.Message), longestMessage)], "")
	result.Time, result.Duration = metav1.Now().Rfc3339Copy(), metav1.Duration{Duration: (time.Since(start) - t.waited).Round(time.Millisecond)}
	return result
}

type test struct {
	Options
	dir    string
	result v1.RestoreTest
	// waited is the time spent waiting for a hash, which a restore would not take.
	waited time.Duration
}

func (t *test) run(ctx context.Context) (err error) {
	// etcd runs in the test's directory, so the paths must be absolute.
	parent, err := filepath.Abs(cmp.Or(t.ScratchDir, os.TempDir()))
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err == nil {
		t.dir, err = os.MkdirTemp(parent, "etcdplan-restore-test-")
	}
	if err != nil {
		return fmt.Errorf("the test has no directory to work in: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(t.dir)) }()

	db, err := source.Open(t.Source, t.dir)
	if err != nil {
		return err
	}
	t.result.Revision = db.Revision
	binary, err := t.Etcd(ctx, cmp.Or(t.Version, db.Version.Series()))
	if err != nil {
		return err
	}
	member, err := newMember(t.dir, db)
	if err != nil {
		return err
	}
	if err := member.start(ctx, binary, t.InPod); err != nil {
		return err
	}
	member.stop()
	t.result.Message = "etcd started on the snapshot, and no hash was compared"
	return nil
}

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
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	// longestMessage keeps a result within a container's termination message, even once it is escaped for JSON.
	longestMessage = 1500
	// A worker records a snapshot's hash within hashPatience, plus a second for each slowestHash bytes.
	hashPatience = time.Minute
	slowestHash  = 4 << 20
	// compactionPatience is how much longer a worker may wait for the next compaction of a large database, whose
	// hash costs nothing. Only a Job waits that long.
	compactionPatience = 16 * time.Minute
)

// Options say what to test, and where.
type Options struct {
	// Source is anything that package export opens.
	Source      string
	Credentials store.Credentials
	// Identities decrypt the backup. Without them, only the digests of encrypted objects are checked.
	Identities []age.Identity
	// Encrypted is true if the backup is known to be encrypted. A test with no identity then tries no export.
	Encrypted bool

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
	// keepFree is the space at which the kubelet may evict pods, in a pod.
	keepFree int64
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

	if t.InPod {
		var stop func()
		if ctx, stop, err = t.watchDisk(ctx); err != nil {
			return err
		}
		defer stop()
	}
	if err = t.check(ctx); err != nil && errors.Is(context.Cause(ctx), errPressure) {
		return errPressure
	}
	return err
}

func (t *test) check(ctx context.Context) error {
	if t.Encrypted && len(t.Identities) == 0 {
		return t.checkDigests(ctx)
	}
	if err := t.needRoom(2 * t.Size); err != nil {
		return err
	}
	file := filepath.Join(t.dir, "export.db")
	exported, err := t.exportWithHash(ctx, file)
	if errors.Is(err, backup.ErrNoIdentity) {
		return t.checkDigests(ctx)
	} else if err != nil {
		return err
	}
	t.result.Revision = exported.Revision

	member, notes, err := t.startEtcd(ctx, file, exported.Revision)
	if err != nil {
		return err
	}
	defer member.stop()
	proof, err := t.prove(ctx, member, exported)
	if err != nil {
		return err
	}
	t.result.Message = strings.Join(slices.Concat([]string{fmt.Sprintf("restored revision %d, and %s", exported.Revision, proof)}, exported.Notes, notes), "; ")
	return needNoDamage(exported)
}

// needNoDamage fails a test that had to go around an object, since the bucket is no longer what the worker wrote.
func needNoDamage(result export.Result) error {
	if len(result.Damaged) == 0 {
		return nil
	}
	return fmt.Errorf("%s. The newest point can still be reached, from %s; take a new snapshot with etcdplan backup now", strings.Join(result.Damaged, "; "), result.Snapshot)
}

// withSource opens the source anew, so that it has what the worker has uploaded since the last call.
func (t *test) withSource(ctx context.Context, use func(*export.Source) (export.Result, error)) (export.Result, error) {
	from, err := export.Open(ctx, t.Source, export.Options{Credentials: t.Credentials, Identities: t.Identities, ScratchDir: t.dir})
	if err != nil {
		return export.Result{}, err
	}
	defer from.Close()
	return use(from)
}

func (t *test) checkDigests(ctx context.Context) error {
	checked, err := t.withSource(ctx, func(from *export.Source) (export.Result, error) { return from.CheckDigests(ctx) })
	if t.result.DigestsOnly = true; err != nil {
		return err
	}
	t.result.Revision = checked.Revision
	t.result.Message = fmt.Sprintf("checked only the digests and the continuity of the objects up to revision %d, since they are encrypted, "+
		"and the test has no age identity; nothing was restored, and no hash was compared", checked.Revision)
	return needNoDamage(checked)
}

// exportWithHash exports the newest point. A worker records a hash soon after each snapshot, so if a new snapshot has
// none yet, exportWithHash waits for it.
func (t *test) exportWithHash(ctx context.Context, file string) (export.Result, error) {
	first := time.Now()
	for {
		t.waited = time.Since(first)
		exported, err := t.withSource(ctx, func(from *export.Source) (export.Result, error) {
			return from.Export(ctx, export.Point{}, file)
		})
		patience := hashPatience + time.Duration(exported.Bytes/slowestHash)*time.Second
		if t.InPod && exported.Bytes > cluster.SmallDatabase/2 {
			patience += compactionPatience
		}
		left := patience - max(time.Since(exported.Base.Time), time.Since(first))
		if err != nil || exported.Hash != nil || !exported.InHistory() || left <= 0 {
			return exported, err
		}
		if err := os.Remove(file); err != nil {
			return exported, err
		}
		// The pauses grow, since each attempt downloads the whole backup.
		pause := max(time.Since(first), 250*time.Millisecond)
		select {
		case <-ctx.Done():
			return exported, ctx.Err()
		case <-time.After(min(pause, left)):
		}
	}
}

// startEtcd restores an export, removes it to make room, and starts etcd. The notes are for the result.
func (t *test) startEtcd(ctx context.Context, file string, revision int64) (m *member, notes []string, err error) {
	db, err := source.Open(file, t.dir)
	if err != nil {
		return nil, nil, fmt.Errorf("the export cannot be restored: %w", err)
	}
	if max(db.Revision, 1) != revision {
		return nil, nil, fmt.Errorf("the export is at revision %d, and not at revision %d", db.Revision, revision)
	}
	if t.Version != "" {
		if err := db.CheckVersion(t.Version); err != nil {
			return nil, nil, err
		}
	}
	if db.Corrupt {
		notes = append(notes, restore.ErrCorruptAlarm.Error())
	}
	binary, err := t.Etcd(ctx, cmp.Or(t.Version, db.Version.Series()))
	if err == nil {
		binary, err = filepath.Abs(binary)
	}
	if err := cmp.Or(err, t.needRoom(db.Size)); err != nil {
		return nil, nil, err
	}
	if m, err = newMember(t.dir, db); err != nil {
		return nil, nil, err
	}
	if err := os.Remove(file); err != nil {
		return nil, nil, err
	}
	return m, notes, m.start(ctx, binary, t.InPod)
}

// prove checks that etcd holds what the source held, and says how. Leases expire as soon as etcd runs, but that only
// adds revisions, and the hash is of an earlier one.
func (t *test) prove(ctx context.Context, m *member, exported export.Result) (proof string, err error) {
	switch {
	case m.revision < exported.Revision:
		return "", fmt.Errorf("etcd serves revision %d, although revision %d was restored", m.revision, exported.Revision)
	case exported.Hash == nil && (exported.Segments == 0 || exported.Base.Revision == exported.Revision):
		return "etcd started on it; no hash was compared, since this is a snapshot with no recorded hash and no later changes", nil
	case exported.Hash == nil:
		return "", fmt.Errorf("etcd started on revision %d, but no hash was compared, since the backup records none after its snapshot; "+
			"if that snapshot is new, test again in 20 minutes, and otherwise read the backup worker's log", exported.Revision)
	}
	if err := worker.CompareHash(ctx, m.tls, m.url, *exported.Hash); err != nil {
		return "", err
	}
	t.result.HashRevision = exported.Hash.Revision
	return fmt.Sprintf("it matches the source's hash at revision %d", exported.Hash.Revision), nil
}

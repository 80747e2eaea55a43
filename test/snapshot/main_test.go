// Package snapshot runs the controller's snapshot commands against real etcd and a real S3 server.
package snapshot

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

const v35, v36, v37 = "3.5.36", "3.6.17", "3.7.4"

var controller string

func TestMain(m *testing.M) {
	code := 1
	dir, err := os.MkdirTemp("", "etcdplan-snapshot-")
	if err == nil {
		controller = filepath.Join(dir, "etcdplan-controller")
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", controller, "../../cmd/etcdplan-controller")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// TestCommands shares one server, in which each subtest has a prefix of its own.
func TestCommands(t *testing.T) {
	server := s3server.Start(t, "127.0.0.1")
	for name, test := range map[string]func(*jobEnv){
		"RoundTrip":                     roundTrip,
		"SaveChecksItsMember":           saveChecksItsMember,
		"SaveInADirectory":              saveInADirectory,
		"PruningLeavesOthersObjects":    pruningLeavesOthersObjects,
		"FailurePrunesNothing":          failurePrunesNothing,
		"NothingIsOverwritten":          nothingIsOverwritten,
		"CutStreamLeavesNoObject":       cutStreamLeavesNoObject,
		"AlteredObjectIsDeleted":        alteredObjectIsDeleted,
		"BadBucketsAreExplained":        badBucketsAreExplained,
		"EnvironmentIsIgnored":          environmentIsIgnored,
		"SaveEncryptsWithAnIdentity":    saveEncryptsWithAnIdentity,
		"MemoryStaysFlat":               memoryStaysFlat,
		"RestoreRejectsBadSnapshots":    restoreRejectsBadSnapshots,
		"RestoreNeverChangesData":       restoreNeverChangesData,
		"LaterRestoreIsAhead":           laterRestoreIsAhead,
		"RestoreTakesOtherForms":        restoreTakesOtherForms,
		"RestoreClearsAFullDatabase":    restoreClearsAFullDatabase,
		"RestoreAsksAboutCorruption":    restoreAsksAboutCorruption,
		"RestoreTakesAnyPoint":          restoreTakesAnyPoint,
		"RestoreShedsReplayedHistory":   restoreShedsReplayedHistory,
		"RestoreAddsAdminUsers":         restoreAddsAdminUsers,
		"ObjectLockTakesUploads":        objectLockTakesUploads,
		"VersionsArePruned":             versionsArePruned,
		"ClustersWithOneIDShareAPrefix": clustersWithOneIDShareAPrefix,
		"RestoreAppliesTheLog":          restoreAppliesTheLog,
		"KilledUploadsAreDropped":       killedUploadsAreDropped,
		"LostAnswerCostsNoUpload":       lostAnswerCostsNoUpload,
		"BrokenReadIsResumed":           brokenReadIsResumed,
		"UnreadObjectStays":             unreadObjectStays,
		"BusyStoreIsAskedAgain":         busyStoreIsAskedAgain,
		"RejectionsAreExplained":        rejectionsAreExplained,
		"ProxyComesFromTheSecret":       proxyComesFromTheSecret,
		"SlowBucketDoesNotHoldEtcd":     slowBucketDoesNotHoldEtcd,
		"WorkerAndItsRestoreTest":       workerAndItsRestoreTest,
		"PrepareReadsASurvivor":         prepareReadsASurvivor,
		"ExportDescribesItsPoint":       exportDescribesItsPoint,
		"ReadableKnowsTheDataVersion":   readableKnowsTheDataVersion,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&jobEnv{T: t, server: server, prefix: name, url: server.URL(name), secret: server.Secret()})
		})
	}
}

// jobEnv is what a snapshot Job is given. To give the Job something else, a test changes a copy.
type jobEnv struct {
	*testing.T
	server      *s3server.Server
	prefix, url string
	secret      map[string]string
	env         []string
}

// job is one run of a command.
type job struct {
	t          *testing.T
	process    *child.Process
	cmd        *exec.Cmd
	resultFile string
	log        bytes.Buffer
	secret     map[string]string
}

// start runs a snapshot command with no home and no directory for temporary files.
func (w *jobEnv) start(arguments ...string) *job {
	w.Helper()
	j := &job{t: w.T, resultFile: filepath.Join(w.TempDir(), "termination-log"), secret: w.secret}
	must.Check(w.T, os.WriteFile(j.resultFile, nil, 0o600))
	j.cmd = exec.Command(controller, append([]string{"snapshot"}, append(arguments, "--result-file="+j.resultFile)...)...)
	j.cmd.Env, j.cmd.Stderr = append([]string{"TMPDIR=/nonexistent"}, w.env...), &j.log
	j.process = must.Have(child.Start(j.cmd))(w.T)
	w.Cleanup(func() { j.process.Stop(0) })
	return j
}

// exits waits for the command, checks its exit code, and returns its result. It fails the test if the output holds a
// value of the Secret.
func (j *job) exits(code int) string {
	j.t.Helper()
	<-j.process.Done()
	result := string(must.Have(os.ReadFile(j.resultFile))(j.t))
	if got := j.cmd.ProcessState.ExitCode(); got != code {
		j.t.Fatalf("%q: exit code %d, want %d; result %q\n%s", j.cmd.Args[1:], got, code, result, &j.log)
	}
	for key, value := range j.secret {
		if value != "" && strings.Contains(result+j.log.String(), value) {
			j.t.Errorf("the command gave %s away", key)
		}
	}
	return result
}

func (j *job) fails(parts ...string) string {
	j.t.Helper()
	result := j.exits(1)
	for _, part := range parts {
		if !strings.Contains(result, part) || strings.Contains(result, "\n") {
			j.t.Errorf("%q: got %q, want one line with %q", j.cmd.Args[1:], result, part)
		}
	}
	return result
}

func (w *jobEnv) credentials() string { return "--credentials-dir=" + s3server.Mount(w, w.secret) }

func (w *jobEnv) save(from *member, arguments ...string) *job {
	w.Helper()
	return w.start(append([]string{"save", "--endpoint=" + from.clientURL, "--tls-dir=" + from.tlsDir, "--cluster-id=" + from.clusterID, "--keep=2"}, arguments...)...)
}

func (w *jobEnv) saveInBucket(from *member) *job {
	w.Helper()
	return w.save(from, "--url="+w.url, w.credentials())
}

func (w *jobEnv) upload(file string) *job {
	w.Helper()
	return w.start("upload", "--file="+file, "--cluster-id=c1", "--keep=2", "--url="+w.url, w.credentials())
}

func (w *jobEnv) restore(url string, to *member, version string, arguments ...string) *job {
	w.Helper()
	return w.start(append([]string{"restore", "--url=" + url, w.credentials(), "--data-dir=" + to.dataDir, "--name=m", "--peer-url=" + to.peerURL, "--version=" + version}, arguments...)...)
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got, cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}

func files(t *testing.T, dir string) (names []string) {
	t.Helper()
	for _, entry := range must.Have(os.ReadDir(dir))(t) {
		names = append(names, entry.Name())
	}
	return names
}

package snapshot

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"filippo.io/age"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

// workerAndItsRestoreTest runs the commands of the worker's pod and of the restore test's pod.
func workerAndItsRestoreTest(w *jobEnv) {
	t, dir, identity := w.T, w.TempDir(), must.Have(age.GenerateX25519Identity())(w)
	source := newMember(t).start(v36)
	source.fill(10, 100)
	config := cluster.WorkerConfig{
		BackupID: "0123456789abcdef", ClusterID: source.clusterID, Endpoints: []string{source.clientURL}, URL: w.url,
		Recipients: []string{identity.Recipient().String()}, Schedule: v1.ScheduleNever, ChangeInterval: time.Second, Retention: time.Hour,
	}
	configFile := filepath.Join(dir, "worker.json")
	configure := func() {
		must.Check(t, os.WriteFile(configFile+".next", must.Have(json.Marshal(config))(t), 0o600))
		must.Check(t, os.Rename(configFile+".next", configFile))
	}
	configure()

	// The Secret arrives only after the worker has started.
	secretDir, address := w.TempDir(), "127.0.0.1:"+freeports.Reserve(t, 1)[0]
	cmd := exec.Command(controller, "backup-worker", "--config="+configFile, "--tls-dir="+source.tlsDir, "--spool-dir="+w.TempDir(), "--credentials-dir="+secretDir, "--listen="+address)
	cmd.Env, cmd.Stderr = []string{"TMPDIR=/nonexistent"}, t.Output()
	worker := must.Have(child.Start(cmd))(t)
	t.Cleanup(func() { worker.Stop(0) })
	await := func(what string, fits func(cluster.WorkerReport) bool) {
		eventually(t, what, func() bool {
			response, err := http.Get("http://" + address + "/report")
			if err != nil {
				return false
			}
			defer func() { _ = response.Body.Close() }()
			var status struct{ Report cluster.WorkerReport }
			must.Check(t, json.NewDecoder(response.Body).Decode(&status))
			return fits(status.Report)
		})
	}
	await("the worker lacks its keys", func(report cluster.WorkerReport) bool { return report.Error != "" })
	must.Check(t, os.Symlink(s3server.Mount(w, w.secret), filepath.Join(secretDir, "..data")))
	config.SnapshotRequest = "now"
	configure()
	await("the snapshot is saved", func(report cluster.WorkerReport) bool { return report.Answer != nil && report.LastSnapshot != nil })
	source.fill(5, 100)
	_, revision := source.contents()
	await("the changes are saved", func(report cluster.WorkerReport) bool { return report.Revision == revision && report.Error == "" })

	copied := filepath.Join(dir, "etcdplan-controller")
	for range 2 {
		w.start("install", "--to="+copied).exits(0)
	}
	test := func(arguments ...string) (result v1.RestoreTest) {
		scratch, resultFile := filepath.Join(w.TempDir(), "scratch"), filepath.Join(dir, "result")
		cmd := exec.Command(copied, append([]string{"snapshot", "test", "--url=" + w.url, w.credentials(), "--backup-id=" + config.BackupID, "--version=" + v36,
			"--encrypted", "--scratch-dir=" + scratch, "--result-file=" + resultFile}, arguments...)...)
		cmd.Env = []string{"TMPDIR=/nonexistent", "PATH=" + filepath.Dir(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), v36))(t))}
		if _, stderr, err := child.Output(t.Context(), cmd); err != nil {
			t.Fatalf("%v\n%s", err, stderr)
		}
		must.Check(t, json.Unmarshal(must.Have(os.ReadFile(resultFile))(t), &result))
		expect(t, "what the test has left", files(t, scratch), nil)
		return result
	}
	if result := test("--identity-dir=" + s3server.Mount(w, map[string]string{"key.txt": identity.String()})); !result.Passed || result.Revision != revision || result.HashRevision == 0 {
		t.Errorf("with the identity, the result is %+v", result)
	}
	if result := test(); !result.Passed || !result.DigestsOnly {
		t.Errorf("with no identity, the result is %+v", result)
	}
	if result := test("--backup-id=fedcba9876543210"); result.Passed {
		t.Errorf("with no backup, the result is %+v", result)
	}
}

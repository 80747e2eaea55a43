package cli_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

var (
	noon  = metav1.Date(2027, 1, 9, 12, 0, 0, 0, time.UTC)
	saved = v1.SavedSnapshot{Location: "cp2:/snapshots/c1d.db", ClusterID: "c1d", Time: noon, Revision: 42, Bytes: 5 << 20}
)

func (c liveCluster) backup(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	code = cli.Run(t.Context(), append(append([]string{"backup"}, args...), "--kubeconfig", c.kubeconfig), nil, &out, &errOut)
	return code, out.String(), errOut.String()
}

// awaitRequest returns the plan once it has a request for a snapshot other than the last one.
func (c liveCluster) awaitRequest(t *testing.T, p *plan, last string) (*plan, string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		now := c.reread(t, p)
		if request := now.Annotations[v1.SnapshotRequestAnnotation]; request != last && request != "" {
			return now, request
		}
	}
	t.Fatal("no new request has come")
	return nil, ""
}

func (c liveCluster) answerRequest(t *testing.T, p *plan, request, failure string) {
	t.Helper()
	p.Status.Backup = &v1.BackupStatus{LastSnapshot: &saved, LastRequest: &v1.SnapshotAnswer{Request: request, Error: failure}}
	must.Check(t, c.Status().Update(t.Context(), p))
}

func TestBackupNow(t *testing.T) {
	c := startCluster(t)
	// ask starts the command. The test must wait for running before it ends.
	ask := func(t *testing.T, running *sync.WaitGroup, controller election, wantCode int, wantOut, wantErr string, args ...string) {
		through := c.behind(t, controller.answer)
		running.Go(func() {
			code, stdout, stderr := through.backup(t, append([]string{"now", "--timeout=1m"}, args...)...)
			if code != wantCode || !says(stdout, wantOut) || !strings.Contains(stderr, wantErr) {
				t.Errorf("exit code %d, want %d, %q and %q\nstdout: %s\nstderr: %s", code, wantCode, wantOut, wantErr, stdout, stderr)
			}
		})
	}
	const success = "at revision 42 (5.0 MiB): cp2:/snapshots/c1d.db\n"
	answeredBefore := func(p *plan) {
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1.SnapshotRequestAnnotation, "old")
		p.Status.Backup = &v1.BackupStatus{LastSnapshot: &saved, LastRequest: &v1.SnapshotAnswer{Request: "old"}}
	}

	for name, play := range map[string]func(*testing.T, *plan, *sync.WaitGroup){
		"one snapshot answers two people": func(t *testing.T, p *plan, running *sync.WaitGroup) {
			ask(t, running, leading(p), 0, success, "Asked etcdplan-system/main")
			_, first := c.awaitRequest(t, p, "old")
			ask(t, running, leading(p), 0, `"revision": 42,`, "", "main", "-o", "json")
			now, second := c.awaitRequest(t, p, first)
			c.answerRequest(t, now, second, "")
		},
		"git puts an old request back": func(t *testing.T, p *plan, running *sync.WaitGroup) {
			ask(t, running, leading(p), 1, "", "no snapshot was saved: the disk is full")
			now, _ := c.awaitRequest(t, p, "old")
			now.Annotations[v1.SnapshotRequestAnnotation] = "old"
			must.Check(t, c.Update(t.Context(), now))
			now, again := c.awaitRequest(t, p, "old")
			c.answerRequest(t, now, again, "the disk is full")
		},
		"the controller is down": func(t *testing.T, p *plan, running *sync.WaitGroup) {
			stopped := leading(p)
			stopped.stoppedAt = time.Now().Add(-time.Hour)
			ask(t, running, stopped, 1, "", "The controller is not renewing its Lease")
		},
		"a new leader is waited for": func(t *testing.T, p *plan, running *sync.WaitGroup) {
			begun := leading(p)
			begun.held = time.Second
			ask(t, running, begun, 2, "", "no snapshot after 7s. The request stays", "--timeout=7s")
		},
		"an old answer is no answer": func(t *testing.T, p *plan, running *sync.WaitGroup) {
			ask(t, running, leading(p), 2, "", "no snapshot after 1s. The request stays", "--timeout=1s")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := c.addPlan(t, allHealthy, answeredBefore)
			var running sync.WaitGroup
			defer running.Wait()
			play(t, p, &running)
		})
	}
}

func TestStatusHasALineOnBackups(t *testing.T) {
	c := startCluster(t)
	passed := &v1.RestoreTest{Time: noon, Passed: true, Duration: metav1.Duration{Duration: 4230 * time.Millisecond}}
	digestsOnly, failed := passed.DeepCopy(), passed.DeepCopy()
	digestsOnly.DigestsOnly, failed.Passed = true, false
	earliest := new(metav1.NewTime(noon.Add(-48 * time.Hour)))
	inBucket := func(test *v1.RestoreTest) *v1.BackupStatus {
		return &v1.BackupStatus{Location: "s3://backups/etcd/1f", Earliest: earliest, LastSnapshot: &saved, LastTest: test}
	}
	current := conditionOf(v1.BackedUpCondition, metav1.ConditionTrue, v1.ReasonBackupCurrent, "all is well")
	const restorable = "The bucket has snapshots and changes since 2027-01-07T12:00:00Z. Last snapshot: 2027-01-09T12:00:00Z. Last restore test: 2027-01-09T12:00:00Z, "
	for _, test := range []struct {
		condition metav1.Condition
		status    *v1.BackupStatus
		want      string
	}{
		{current, inBucket(passed), restorable + "passed in 4.2s"},
		{current, inBucket(digestsOnly), restorable + "passed in 4.2s, but checked only digests"},
		{conditionOf(v1.BackedUpCondition, metav1.ConditionFalse, v1.ReasonRestoreTestFailed, "the hashes differ"), inBucket(failed),
			"Not backed up (RestoreTestFailed): the hashes differ. " + restorable + "failed after 4.2s"},
		{conditionOf(v1.BackedUpCondition, metav1.ConditionFalse, v1.ReasonBackupFailed, "there is no Secret"), nil, "Not backed up (BackupFailed): there is no Secret"},
		{conditionOf(v1.BackedUpCondition, metav1.ConditionTrue, v1.ReasonBackupOnMembersOnly, ""), &v1.BackupStatus{Earliest: earliest, LastSnapshot: &saved},
			"Snapshots since 2027-01-07T12:00:00Z are only on the members' disks. Last snapshot: 2027-01-09T12:00:00Z"},
	} {
		t.Run(test.condition.Reason, func(t *testing.T) {
			p := c.addPlan(t, allHealthy, func(p *plan) {
				p.Status.Conditions, p.Status.Backup = append(p.Status.Conditions, test.condition), test.status
			})
			if code, stdout, _ := c.behind(t, leading(p).answer).run(t, "status"); code != 0 || !strings.Contains(stdout, "\nBackups    "+test.want+"\n") {
				t.Errorf("exit code %d, want the line %q\n%s", code, test.want, stdout)
			}
		})
	}
}

func TestBackupListShowsOnlyThePlansMembers(t *testing.T) {
	c := startCluster(t)
	c.addPlan(t)
	for name, owner := range map[string]string{"cp1": "main", "store-1": "store"} {
		member := &v1.EtcdMember{ObjectMeta: metav1.ObjectMeta{Namespace: "etcdplan-system", Name: name, Labels: map[string]string{v1.ClusterLabel: owner}}}
		must.Check(t, c.Create(t.Context(), member))
		member.Status.Snapshots = []v1.SavedSnapshot{{Location: "/snapshots/c1d.db", ClusterID: "c1d", Time: noon, Revision: 42, Bytes: 5 << 20}}
		must.Check(t, c.Status().Update(t.Context(), member))
	}
	_, stdout, stderr := c.backup(t, "list")
	must.Equal(t, stderr+stdout, "CLUSTER  SNAPSHOT AT               REVISION  SIZE     NAME\nc1d      2027-01-09T12:00:00.000Z  42        5.0 MiB  cp1:/snapshots/c1d.db\n")
}

func TestBackupListSendsAPlansServerOnlyThePlansKeys(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "USERSKEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	var signed atomic.Pointer[string]
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signed.Store(new(r.Header.Get("Authorization")))
		w.WriteHeader(http.StatusForbidden)
	}))
	defer bucket.Close()
	c := startCluster(t)
	location := "s3://backups/etcd/1f?endpoint=" + bucket.URL
	p := c.addPlan(t, func(p *plan) {
		p.Spec.Snapshots = v1.Snapshots{URL: "s3://backups/etcd?endpoint=" + bucket.URL, SecretRef: &v1.SecretReference{Name: "bucket"}}
	})
	forbidden := c.behind(t, answering("/secrets/bucket", http.StatusForbidden, "forbidden"))

	code, _, stderr := forbidden.backup(t, "list")
	if code != 2 || !strings.Contains(stderr, "reports no backups in its bucket yet") || signed.Load() != nil {
		t.Errorf("with no location: exit code %d, %s", code, stderr)
	}
	p.Status.Backup = &v1.BackupStatus{Location: location}
	must.Check(t, c.Status().Update(t.Context(), p))
	code, _, stderr = forbidden.backup(t, "list")
	if code != 2 || !strings.Contains(stderr, "run: etcdplan backup list '"+location+"'") || signed.Load() != nil {
		t.Errorf("with no Secret: exit code %d, %s", code, stderr)
	}

	key := base64.StdEncoding.EncodeToString([]byte("PLANSKEY"))
	secret := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "data": {"AWS_ACCESS_KEY_ID": %[1]q, "AWS_SECRET_ACCESS_KEY": %[1]q}}`, key)
	c.behind(t, answering("/secrets/bucket", http.StatusOK, secret)).backup(t, "list")
	if got := signed.Load(); got == nil || !strings.Contains(*got, "Credential=PLANSKEY/") {
		t.Errorf("the bucket got the signature %v", got)
	}
}

package worker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// metric returns one of a member's metrics, or -1 if the member does not answer.
func (e *env) metric(m *workertest.Member, name string) float64 {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: e.TLS.Clone(), DisableKeepAlives: true}, Timeout: workertest.Patience}
	response, err := client.Get(m.ClientURL + "/metrics")
	if err != nil {
		return -1
	}
	defer func() { _ = response.Body.Close() }()
	page, _ := io.ReadAll(response.Body)
	found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(page)
	if found == nil {
		return -1
	}
	return must.Have(strconv.ParseFloat(string(found[1]), 64))(e.t)
}

// watched returns the member that has a watch, or nil.
func (e *env) watched() *workertest.Member {
	for _, m := range e.Members {
		if e.metric(m, "etcd_debugging_mvcc_watch_stream_total") > 0 {
			return m
		}
	}
	return nil
}

func (e *env) awaitWatchedFollower() (m *workertest.Member) {
	e.t.Helper()
	eventually(e.t, "the worker watches a follower", func() bool {
		m = e.watched()
		return m != nil && e.metric(m, "etcd_server_is_leader") == 0
	})
	return m
}

func (e *env) leader() (leader *workertest.Member) {
	e.t.Helper()
	eventually(e.t, "there is a leader", func() bool {
		i := slices.IndexFunc(e.Members, func(m *workertest.Member) bool { return e.metric(m, "etcd_server_is_leader") == 1 })
		leader = e.Members[max(i, 0)]
		return i >= 0
	})
	return leader
}

// avoid makes the test's client use only the other members.
func (e *env) avoid(m *workertest.Member) {
	e.Client = e.Dial(slices.DeleteFunc(e.Endpoints(), func(url string) bool { return url == m.ClientURL })...)
}

func TestTheWorkerMovesBetweenMembers(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 3)
	// The worker is told only of the leader, so it must find the followers by itself.
	leader := e.leader()
	e.configure(func(c *cluster.WorkerConfig) { c.Endpoints = []string{leader.ClientURL} })
	e.start()
	goesOn := func() {
		t.Helper()
		e.putMany(2)
		e.checkNewest()
	}
	goesOn()

	frozen := e.awaitWatchedFollower()
	e.avoid(frozen)
	frozen.Process.Signal(syscall.SIGSTOP)
	goesOn()
	frozen.Process.Signal(syscall.SIGCONT)
	frozen.Await()

	killed := e.awaitWatchedFollower()
	e.avoid(killed)
	killed.Process.Stop(0)
	goesOn()
	killed.Start()
	killed.Await()

	promoted := e.awaitWatchedFollower()
	// Raft drops a transfer that takes longer than an election, and the call then waits for as long as its context lasts.
	eventually(t, "the watched member leads", func() bool {
		client, id := e.Dial(e.leader().ClientURL), promoted.ID()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := client.MoveLeader(ctx, id)
		return err == nil
	})
	removed := e.awaitWatchedFollower()
	id := removed.ID()
	e.avoid(removed)
	eventually(t, "etcd removes the member", func() bool {
		_, err := e.Client.MemberRemove(t.Context(), id)
		// An attempt that has timed out may have taken effect.
		return err == nil || errors.Is(err, rpctypes.ErrMemberNotFound)
	})
	goesOn()
	e.expect(1, 1)
}

func TestAMemberWithNoQuorumDoesNotMakeTheBackupCurrent(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 2)
	e.start()
	e.awaitCurrent()
	e.awaitWatchedFollower()
	leader := e.leader()
	leader.Process.Stop(0)
	lost := time.Now()

	report := e.awaitError("no member can be backed up")
	if end := e.list().Ranges[0].ToTime; report.CurrentAt.After(lost) || end.After(lost) {
		t.Errorf("the quorum was lost at %s, and yet the backup is current at %s, and reaches %s", lost, report.CurrentAt, end)
	}
	leader.Start()
	e.putMany(1)
	e.checkNewest()
	e.expect(1, 1)
}

func TestACorruptMemberIsNoSource(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.start()
	e.awaitCurrent()
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		request := &pb.AlarmRequest{Action: action, MemberID: e.Members[0].ID(), Alarm: pb.AlarmType_CORRUPT}
		must.Have(pb.NewMaintenanceClient(e.Client.ActiveConnection()).Alarm(t.Context(), request))(t)
	}
	alarm(pb.AlarmRequest_ACTIVATE)
	e.awaitError("CORRUPT")
	if e.request("now").Answer.Error == "" {
		t.Error("a snapshot was taken of a corrupt member")
	}
	e.expect(1, 1)
	alarm(pb.AlarmRequest_DEACTIVATE)
	e.checkNewest()
}

// A member that is stopping waits for its open streams, for as long as a request may take.
const streamPatience = 7 * time.Second

func timeStop(m *workertest.Member) time.Duration {
	began := time.Now()
	m.Stop()
	return time.Since(began)
}

func TestTheWatchDoesNotDelayAStop(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		m := e.Members[0]
		alone := timeStop(m)

		e.Start()
		e.start()
		e.awaitCurrent()
		backedUp := timeStop(m)
		t.Logf("a stop takes %s alone, and %s with the worker", alone, backedUp)
		if backedUp > alone+streamPatience/2 {
			t.Errorf("the worker has delayed a stop from %s to %s", alone, backedUp)
		}
	})
}

// This shows that the test above would notice a watch that stays open.
func TestAnOrdinaryWatchDelaysAStop(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	<-e.Client.Watch(t.Context(), "/key", clientv3.WithCreatedNotify())
	took := timeStop(e.Members[0])
	t.Logf("a stop takes %s with an ordinary watch", took)
	if took < streamPatience/2 {
		t.Errorf("a stop with an ordinary watch took only %s", took)
	}
}

// stream returns the result of the first attempt that reaches save. An attempt ends before that if its probe is late.
func (e *env) stream(attempt func(save func(io.Reader) error) error, save func(io.Reader) error) (err error) {
	e.t.Helper()
	eventually(e.t, "a snapshot begins", func() (begun bool) {
		err = attempt(func(stream io.Reader) error {
			begun = true
			return save(stream)
		})
		if !begun {
			e.t.Log("no snapshot has begun:", err)
		}
		return begun
	})
	return err
}

// streamOverLink takes a snapshot of the first member, as a worker does.
func (e *env) streamOverLink(patience time.Duration, save func(io.Reader) error) error {
	e.t.Helper()
	return e.stream(func(save func(io.Reader) error) error {
		link := etcd.Dial(e.t.Context(), e.TLS, e.Members[0].ClientURL)
		defer link.Close()
		return link.Snapshot(patience, save)
	}, save)
}

func TestASnapshotStreamDoesNotDelayAStop(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	fill.Etcd(t, e.Client, 16<<20, 1<<19)
	m := e.Members[0]

	// The stream is not read while the member stops, as when the worker's disk is slow.
	var took time.Duration
	err := e.streamOverLink(etcd.CurePatience, func(stream io.Reader) error {
		must.Have(stream.Read(make([]byte, 1)))(t)
		took = timeStop(m)
		_, err := io.Copy(io.Discard, stream)
		return err
	})
	t.Logf("a stop takes %s during a snapshot", took)
	if err == nil || took > streamPatience/2 {
		t.Errorf("the stop took %s, and the snapshot ended with %v", took, err)
	}
}

func TestAnotherClusterIDIsNotBackedUp(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v35, 1)
	e.start()
	e.awaitCurrent()

	// After a restore, a cluster with another ID answers. The worker waits until it is told of that ID.
	restored := workertest.New(t, v35, 1)
	restored.Members[0].Flags = e.TLSFlags()
	restored.TLS = e.TLS
	restored.Start()
	e.Members[0].Process.Stop(0)
	e.configure(func(c *cluster.WorkerConfig) { c.Endpoints = restored.Endpoints() })
	eventually(t, "the report names the other cluster", func() bool {
		return regexp.MustCompile("cluster " + restored.ID + ", not " + e.ID).MatchString(e.worker.Report().Error)
	})
	e.expect(1, 1)

	e.configure(func(c *cluster.WorkerConfig) { c.ClusterID = restored.ID })
	e.Client = e.Dial(restored.Endpoints()...)
	e.putMany(2)
	e.checkNewest()
	must.Equal(t, e.expect(2, 2).Ranges[1].ClusterID, restored.ID)
}

package worker

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

func (e *env) setNoSpace(action pb.AlarmRequest_AlarmAction) {
	request := &pb.AlarmRequest{Action: action, MemberID: e.Members[0].ID(), Alarm: pb.AlarmType_NOSPACE}
	must.Have(pb.NewMaintenanceClient(e.Client.ActiveConnection()).Alarm(e.t.Context(), request))(e.t)
}

func (e *env) defragment() error {
	ctx, cancel := context.WithTimeout(e.t.Context(), workertest.Patience)
	defer cancel()
	client := etcd.NewClient(e.TLS)
	defer client.Close()
	return client.Defragment(ctx, e.Members[0].ClientURL)
}

func TestDuringNoSpaceChangesGoOnAndSnapshotsWait(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		e.limits.Grace = fullGrace
		e.start()
		e.putMany(3)
		e.awaitCurrent()
		e.setNoSpace(pb.AlarmRequest_ACTIVATE)
		e.configure(func(c *cluster.WorkerConfig) { c.SnapshotRequest = "now" })
		requested := time.Now()
		for _, key := range []string{"/key/0", "/key/1", "/key/2"} {
			must.Have(e.Client.Delete(t.Context(), key))(t)
			e.checkNewest()
		}
		// A snapshot that failed, and did not wait, would be reported once the grace is over.
		report := e.await("the alarm has outlasted the grace", func(cluster.WorkerReport) bool { return time.Since(requested) > fullGrace+2*time.Second })
		if report.Answer != nil {
			t.Fatalf("during the alarm, the request was answered with %+v", report.Answer)
		}
		e.expect(1, 1)

		e.setNoSpace(pb.AlarmRequest_DEACTIVATE)
		must.Equal(t, e.awaitAnswer("now").Answer.Error, "")
		e.expect(1, 2)
	})
}

func TestAClusterThatStaysInNoSpaceIsBackedUp(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.putMany(3)
	e.setNoSpace(pb.AlarmRequest_ACTIVATE)
	e.limits.Cure = time.Second
	e.start()
	e.checkNewest()
}

// The stream is not read during the defragmentation, which would wait for an open stream for ever.
func TestASnapshotStreamGivesWayToTheCure(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		fill.Etcd(t, e.Client, 16<<20, 1<<19)

		var ends []error
		must.Check(t, e.streamOverLink(etcd.CurePatience, func(stream io.Reader) error {
			if must.Have(stream.Read(make([]byte, 1)))(t); len(ends) == 0 {
				e.setNoSpace(pb.AlarmRequest_ACTIVATE)
				// A cure compacts meanwhile. During the defragmentation, the member no longer tells of the alarm.
				eventually(t, "the stream has ended", func() bool { return e.metric(e.Members[0], "etcd_disk_backend_snapshot_duration_seconds_count") > 0 })
				must.Check(t, e.defragment())
				e.setNoSpace(pb.AlarmRequest_DEACTIVATE)
			}
			_, err := io.Copy(io.Discard, stream)
			ends = append(ends, err)
			return err
		}))
		if len(ends) != 2 || ends[0] == nil || ends[1] != nil {
			t.Errorf("want a stream that is cancelled, and then a whole one; they ended with %v", ends)
		}

		// This stream begins under an alarm that has outlasted the patience.
		e.setNoSpace(pb.AlarmRequest_ACTIVATE)
		err := e.streamOverLink(0, func(stream io.Reader) error {
			must.Have(stream.Read(make([]byte, 1)))(t)
			must.Check(t, e.defragment())
			_, err := io.Copy(io.Discard, stream)
			return err
		})
		if err == nil || !strings.Contains(err.Error(), "gave way to its defragmentation") {
			t.Errorf("the snapshot ended with %v", err)
		}
	})
}

// A snapshot on a member's disk uses a Client, and no Link.
func TestAClientsSnapshotStreamDoesNotDelayAStop(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v35, 1)
	fill.Etcd(t, e.Client, 48<<20, 1<<19)
	client := etcd.NewClient(e.TLS)
	defer client.Close()
	var took time.Duration
	attempt := func(save func(io.Reader) error) error {
		return client.Snapshot(t.Context(), e.Members[0].ClientURL, save)
	}
	err := e.stream(attempt, func(stream io.Reader) error {
		must.Have(stream.Read(make([]byte, 1)))(t)
		took = timeStop(e.Members[0])
		_, err := io.Copy(io.Discard, stream)
		return err
	})
	if err == nil || took > streamPatience/2 {
		t.Errorf("the stop took %s, and the snapshot ended with %v", took, err)
	}
}

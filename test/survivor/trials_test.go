// Package survivor kills real etcd clusters under writes, and recovers each from one member's data.
package survivor

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/etcd/wal"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

var (
	trials    = flag.Int("trials", 6, "how many clusters to kill")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first trial")
)

const writers = 8

// write is a transaction that etcd has acknowledged. It has put a key of its own, whose value says which branch ran.
type write struct {
	key, value      string
	revision, lease int64
}

// TestNoWriteInTheLogIsLost kills all members under eight writers, and recovers from one of them.
func TestNoWriteInTheLogIsLost(t *testing.T) {
	var checked, uncommitted, needTheTail atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d acknowledged writes were in the survivors' logs; %d of them, in %d of %d trials, were not yet marked as committed there",
			checked.Load(), uncommitted.Load(), needTheTail.Load(), *trials)
	})
	for seed := *firstSeed; seed < *firstSeed+uint64(*trials); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			inLog, inTail := runTrial(t, seed)
			checked.Add(inLog)
			uncommitted.Add(inTail)
			needTheTail.Add(min(inTail, 1))
		})
	}
}

func runTrial(t *testing.T, seed uint64) (inLog, inTail int64) {
	random := rand.New(rand.NewPCG(seed, 0))
	version := []string{"3.5.36", "3.6.17", "3.7.4"}[seed%3]
	c := workertest.New(t, version, 3, "--heartbeat-interval=50", "--election-timeout=500", fmt.Sprint("--snapshot-count=", 50+random.IntN(1000))).Start()

	load := startWriters(t, c, seed)
	load.await(50 + random.IntN(200))
	if random.IntN(2) == 0 {
		// If this member leads, the next leader replaces the end of its log.
		crashed := c.Members[random.IntN(3)]
		crashed.Process.Stop(0)
		load.await(50)
		crashed.Start()
		crashed.Await()
	}
	random.Shuffle(3, func(i, j int) { c.Members[i], c.Members[j] = c.Members[j], c.Members[i] })
	survivor, inEveryQuorum := c.Members[0], random.IntN(2) == 0
	if inEveryQuorum {
		c.Members[2].Process.Stop(0)
		load.awaitAll()
	}
	load.await(20 + random.IntN(200))
	var kills sync.WaitGroup
	for _, m := range c.Members {
		kills.Go(func() { m.Process.Stop(0) })
	}
	kills.Wait()
	acknowledged := load.stop()

	own := must.Have(wal.Read(survivor.DataDir))(t)
	isBest := !slices.ContainsFunc(c.Members, func(m *workertest.Member) bool { return must.Have(wal.Read(m.DataDir))(t).Compare(own) > 0 })
	if own.ClusterID != c.ID || own.Damage != "" {
		t.Errorf("the log is of cluster %s, with the damage %q; want a whole log of cluster %s", own.ClusterID, own.Damage, c.ID)
	}
	logged := loggedKeys(t, survivor.DataDir)
	recovered, revision := recoverFrom(t, c, survivor)

	for _, w := range acknowledged {
		isCommitted, isLogged := logged[w.key]
		if !isLogged && !inEveryQuorum && !isBest && w.revision > revision {
			continue // only the other members had this write
		}
		if got := recovered[w.key]; got == nil {
			t.Fatalf("%s, acknowledged at revision %d, is lost; the recovered data ends at revision %d", w.key, w.revision, revision)
		} else if found := (write{w.key, string(got.Value), got.ModRevision, got.Lease}); found != w {
			t.Fatalf("got %+v, but etcd had acknowledged %+v", found, w)
		}
		if inLog++; isLogged && !isCommitted {
			inTail++
		}
	}
	return inLog, inTail
}

// recoverFrom starts a new cluster from a member's data. It returns the keys, and the last revision that the data had.
func recoverFrom(t *testing.T, old *workertest.Cluster, survivor *workertest.Member) (map[string]*mvccpb.KeyValue, int64) {
	c := workertest.New(t, survivor.Version, 1)
	m, scratch := c.Members[0], t.TempDir()
	opened := must.Have(restore.Open(t.Context(), restore.From{Source: survivor.DataDir}, scratch))(t)
	if opened.LogFault != "" {
		t.Errorf("the log was not applied to its end: %s", opened.LogFault)
	}
	staged := filepath.Join(scratch, "data")
	must.Check(t, restore.Stage(staged, opened.Database, restore.Alone(m.Name, m.PeerURL, "recovered"), "trial"))
	must.Check(t, restore.Install(staged, m.DataDir))
	if c.Start().ID == old.ID {
		t.Errorf("the new cluster has the old ID, %s", c.ID)
	}

	keys := map[string]*mvccpb.KeyValue{}
	for _, pair := range must.Have(c.Client.Get(t.Context(), "/write/", clientv3.WithPrefix()))(t).Kvs {
		keys[string(pair.Key)] = pair
	}
	if next := c.Put("/after"); next < opened.Revision+restore.RevisionBump {
		t.Errorf("the new cluster goes on at revision %d, and the old one had reached %d", next, opened.Revision)
	}
	return keys, opened.Revision
}

// loggedKeys reads a log with etcd's own reader. It returns the key of each write since the last raft snapshot,
// and whether the member knew that write to be committed.
func loggedKeys(t *testing.T, dataDir string) map[string]bool {
	dir := filepath.Join(dataDir, "member", "wal")
	snapshots := must.Have(etcdwal.ValidSnapshotEntries(zap.NewNop(), dir))(t)
	log := must.Have(etcdwal.OpenForRead(zap.NewNop(), dir, snapshots[len(snapshots)-1]))(t)
	defer func() { _ = log.Close() }()
	_, state, entries, err := log.ReadAll()
	must.Check(t, err)
	keys := map[string]bool{}
	for _, entry := range entries {
		var request pb.InternalRaftRequest
		if proto.Unmarshal(entry.GetData(), &request) == nil && request.Txn != nil {
			keys[string(request.Txn.Success[0].GetRequestPut().Key)] = entry.GetIndex() <= state.GetCommit()
		}
	}
	return keys
}

// load is the eight writers.
type load struct {
	t       *testing.T
	cancel  context.CancelFunc
	running sync.WaitGroup
	// writes are the acknowledged writes of each writer, and counts are their numbers.
	writes [writers][]write
	counts [writers]atomic.Int64
}

func startWriters(t *testing.T, c *workertest.Cluster, seed uint64) *load {
	ctx, cancel := context.WithCancel(t.Context())
	l := &load{t: t, cancel: cancel}
	t.Cleanup(func() { l.stop() })
	for writer := range writers {
		random := rand.New(rand.NewPCG(seed, uint64(writer)+1))
		l.running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				if w, err := writeOnce(ctx, c.Client, random, fmt.Sprintf("/write/%d/%d", writer, n)); err == nil {
					l.writes[writer] = append(l.writes[writer], w)
					l.counts[writer].Add(1)
				}
			}
		})
	}
	return l
}

// writeOnce makes a transaction whose branch depends on the writes before it, so a replay that differs shows.
func writeOnce(ctx context.Context, client *clientv3.Client, random *rand.Rand, key string) (write, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	w := write{key: key, value: "else"}
	if random.IntN(20) == 0 {
		granted, err := client.Grant(ctx, 3600)
		if err != nil {
			return w, err
		}
		w.lease = int64(granted.ID)
	}
	shared, leased := fmt.Sprint("/shared/", random.IntN(4)), clientv3.WithLease(clientv3.LeaseID(w.lease))
	response, err := client.Txn(ctx).If(clientv3.Compare(clientv3.Version(shared), "<", 3)).
		Then(clientv3.OpPut(key, "then", leased), clientv3.OpPut(shared, key)).
		Else(clientv3.OpPut(key, "else", leased), clientv3.OpDelete(shared)).Commit()
	if err != nil {
		return w, err
	}
	if w.revision = response.Header.Revision; response.Succeeded {
		w.value = "then"
	}
	if random.IntN(100) == 0 {
		_, _ = client.Compact(ctx, w.revision) // another writer may have compacted further
	}
	return w, nil
}

func (l *load) total() (sum int64) {
	for i := range l.counts {
		sum += l.counts[i].Load()
	}
	return sum
}

// await waits until etcd has acknowledged this many more writes.
func (l *load) await(more int) {
	goal := l.total() + int64(more)
	workertest.Eventually(l.t, "the writers go on", func() bool { return l.total() >= goal })
}

// awaitAll waits until each writer has begun and finished a write.
func (l *load) awaitAll() {
	for i := range l.counts {
		goal := l.counts[i].Load() + 2
		workertest.Eventually(l.t, "each writer goes on", func() bool { return l.counts[i].Load() >= goal })
	}
}

func (l *load) stop() []write {
	l.cancel()
	l.running.Wait()
	return slices.Concat(l.writes[:]...)
}

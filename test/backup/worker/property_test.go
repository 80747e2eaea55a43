package worker

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestEveryListedPointEqualsTheSource")
	seeds     = flag.Uint64("seeds", 1, "how many seeds it runs on each minor version")
	rounds    = flag.Int("rounds", 1, "how often each seed runs through all the faults")
)

// A seed fixes the writes and the faults. It cannot fix where in a worker's work a fault strikes.
func TestEveryListedPointEqualsTheSource(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				s := newStory(newEnv(t, version, 3), rand.New(rand.NewPCG(seed, uint64(version[2]))))
				s.play()
				s.checkEveryPoint()
				s.checkWithEtcd(version)
			})
		}
	})
}

// story is one run of random writes and faults, with what the source has held throughout.
type story struct {
	*env
	random *rand.Rand

	ordersFile string
	orders     orders
	// workers has a nil for a worker that is dead. down is the member that is dead, or nil.
	workers [2]*child.Process
	down    *workertest.Member

	// states has the source's keys at each revision from 1 on. It is read from etcd before each compaction.
	states    []keys
	compacted int64
	leases    []clientv3.LeaseID
	// ttls has the granted TTL of each lease that cannot expire during the test.
	ttls map[int64]int64
	// moments are times, each with a revision that the source had not passed by then.
	moments []moment
}

type moment struct {
	at       time.Time
	revision int64
}

func newStory(e *env, random *rand.Rand) *story {
	s := &story{env: e, random: random, ordersFile: filepath.Join(e.t.TempDir(), "orders"), ttls: map[int64]int64{}}
	s.orders = orders{Config: *e.config.Load(), TLSDir: e.TLSDir, Seed: random.Uint64()}
	if random.IntN(2) == 0 {
		identity := must.Have(age.GenerateX25519Identity())(e.t)
		e.identities, s.orders.Config.Recipients = []age.Identity{identity}, []string{identity.Recipient().String()}
	}
	e.writeOrders(s.ordersFile, s.orders)
	return s
}

func (s *story) play() {
	s.revive(0)
	s.catchUp()
	faults := []func(){s.killWorker, s.killWorker, s.twoWorkers, s.freezeWorker, s.killMember, s.failBucket, s.takeBucketAway, s.compactPastWorker, s.requestSnapshot}
	for range *rounds {
		for _, i := range s.random.Perm(len(faults)) {
			s.write()
			faults[i]()
			if s.random.IntN(3) == 0 {
				s.compact(s.random.Int64N(40))
			}
		}
	}
	s.reviveMember()
	s.write()
	// The story goes on until a lease has expired with a key.
	eventually(s.t, "etcd takes a key before its lease expires", func() (taken bool) {
		lease := s.grant(1)
		s.try(func(ctx context.Context) error {
			_, err := s.Client.Put(ctx, "/expiring", "value", clientv3.WithLease(lease))
			taken = err == nil
			return err
		})
		return taken
	})
	eventually(s.t, "the key expires", func() bool {
		now, _ := s.read(0)
		return now["/expiring"] == pair{}
	})
	s.catchUp()
	s.kill(0)
	s.kill(1)
	s.record()
}

func (s *story) revive(i int) {
	if s.workers[i] == nil {
		s.workers[i] = s.startChild(s.ordersFile)
	}
}

func (s *story) kill(i int) {
	if s.workers[i] != nil {
		s.workers[i].Stop(0)
		s.workers[i] = nil
	}
}

// catchUp waits until the bucket lists the source's latest revision.
func (s *story) catchUp() {
	s.t.Helper()
	_, revision := s.read(0)
	eventually(s.t, fmt.Sprint("the bucket lists revision ", revision), func() bool {
		return len(s.objects(true)) > 0 && slices.ContainsFunc(s.list().Ranges, func(r export.Range) bool { return r.ToRevision >= revision })
	})
}

func (s *story) killWorker() {
	s.kill(0)
	s.write()
	s.revive(0)
	s.write()
}

func (s *story) twoWorkers() {
	s.revive(1)
	for range 2 {
		s.write()
		s.catchUp()
	}
}

// freezeWorker lets the other worker go on meanwhile, so that the frozen one wakes with stale changes.
func (s *story) freezeWorker() {
	s.workers[0].Signal(syscall.SIGSTOP)
	s.revive(1)
	s.write()
	s.catchUp()
	s.workers[0].Signal(syscall.SIGCONT)
	s.write()
	s.kill(1)
}

func (s *story) reviveMember() {
	if s.down != nil {
		s.down.Start()
		s.down.Await()
		s.down = nil
	}
}

func (s *story) killMember() {
	s.reviveMember()
	if s.down = s.Members[s.random.IntN(len(s.Members))]; s.random.IntN(2) == 0 {
		if watched := s.watched(); watched != nil {
			s.down = watched
		}
	}
	s.down.Process.Stop(0)
}

func (s *story) setFailures(share float64) {
	s.orders.Failures = share
	s.writeOrders(s.ordersFile, s.orders)
}

func (s *story) failBucket() {
	s.setFailures(0.2)
	s.write()
	s.catchUp()
	s.setFailures(0)
}

func (s *story) takeBucketAway() {
	s.setFailures(1)
	s.write()
	s.compact(0)
	s.write()
	s.setFailures(0)
	s.catchUp()
}

func (s *story) compactPastWorker() {
	s.kill(0)
	s.kill(1)
	s.write()
	s.compact(s.random.Int64N(3))
	s.revive(0)
	s.catchUp()
}

func (s *story) requestSnapshot() {
	s.orders.Config.SnapshotRequest = fmt.Sprint(s.random.Uint64())
	s.writeOrders(s.ordersFile, s.orders)
	s.write()
}

// record reads every revision that the source has not been asked for yet.
func (s *story) record() {
	for _, latest := s.read(0); int64(len(s.states)) < latest; {
		state, _ := s.read(int64(len(s.states)) + 1)
		s.states = append(s.states, state)
	}
}

// compact compacts all but some of the latest revisions.
func (s *story) compact(keep int64) {
	s.record()
	if revision := int64(len(s.states)) - keep; revision > s.compacted {
		s.compacted = revision
		s.try(func(ctx context.Context) error {
			_, err := s.Client.Compact(ctx, revision)
			return err
		})
	}
}

// try makes a request whose failure does no harm, since the source is asked afterwards what it holds.
func (s *story) try(request func(context.Context) error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	_ = request(ctx)
}

func (s *story) grant(ttl int64) (id clientv3.LeaseID) {
	eventually(s.t, "etcd grants a lease", func() bool {
		s.try(func(ctx context.Context) error {
			granted, err := s.Client.Grant(ctx, ttl)
			if err == nil {
				id = granted.ID
			}
			return err
		})
		return id != 0
	})
	return id
}

// write makes a few random changes.
func (s *story) write() {
	for range 4 + s.random.IntN(8) {
		switch n := s.random.IntN(12); {
		case n == 0:
			s.leases = append(s.leases, s.grant(1+s.random.Int64N(3)))
		case n == 1:
			ttl := 5000 + s.random.Int64N(5000)
			s.leases = append(s.leases, s.grant(ttl))
			s.ttls[int64(s.leases[len(s.leases)-1])] = ttl
		case n == 2 && len(s.leases) > 0:
			i := s.random.IntN(len(s.leases))
			id := s.leases[i]
			// A worker that asks after the revocation cannot learn the TTL.
			s.leases = slices.Delete(s.leases, i, i+1)
			delete(s.ttls, int64(id))
			s.try(func(ctx context.Context) error {
				_, err := s.Client.Revoke(ctx, id)
				return err
			})
		default:
			s.transact()
		}
	}
}

func (s *story) transact() {
	key := func(group int) string { return fmt.Sprintf("/%d/%d", group, s.random.IntN(6)) }
	// etcd rejects a transaction that changes a key twice, so each operation has its own group of keys.
	operations := func() (ops []clientv3.Op) {
		for _, group := range s.random.Perm(5)[:1+s.random.IntN(4)] {
			value := strings.Repeat(fmt.Sprintf("%x\x00\xff", s.random.Uint64()), s.random.IntN(60))
			switch n := s.random.IntN(10); {
			case n == 0:
				ops = append(ops, clientv3.OpDelete(fmt.Sprintf("/%d/", group), clientv3.WithPrefix()))
			case n == 1:
				ops = append(ops, clientv3.OpDelete(key(group)))
			case n < 5 && len(s.leases) > 0:
				ops = append(ops, clientv3.OpPut(key(group), value, clientv3.WithLease(s.leases[len(s.leases)-1-s.random.IntN(min(3, len(s.leases)))])))
			default:
				ops = append(ops, clientv3.OpPut(key(group), value))
			}
		}
		return ops
	}
	exists, then, otherwise := clientv3.Compare(clientv3.Version(key(s.random.IntN(5))), ">", 0), operations(), operations()
	s.try(func(ctx context.Context) error {
		began := time.Now()
		response, err := s.Client.Txn(ctx).If(exists).Then(then...).Else(otherwise...).Commit()
		if err == nil {
			s.moments = append(s.moments, moment{began, response.Header.Revision})
		}
		return err
	})
}

func (s *story) checkEveryPoint() {
	t, contents, file := s.t, s.list(), filepath.Join(s.t.TempDir(), "export.db")
	restore := func(from *export.Source, at export.Point) int64 {
		t.Helper()
		result, err := from.Export(t.Context(), at, file)
		if err != nil || len(result.Damaged) > 0 {
			t.Fatalf("%s is listed, and its export gives %v, with %q", at, err, result.Damaged)
		}
		got := readDatabase(t, file)
		must.Check(t, os.Remove(file))
		must.Equal(t, got.keys, s.states[result.Revision-1])
		for key, p := range got.keys {
			if ttl, granted := got.ttls[p.Lease], s.ttls[p.Lease]; p.Lease != 0 && (ttl <= 0 || (granted != 0 && ttl != granted)) {
				t.Errorf("the lease of %s has the TTL %d, and was granted with %d", key, ttl, granted)
			}
		}
		if t.Failed() {
			t.Fatalf("%s, which is revision %d, differs from the source", at, result.Revision)
		}
		return result.Revision
	}

	revisions, times := 0, 0
	for _, r := range contents.Ranges {
		history := s.open(r.Location)
		for revision := r.FromRevision; revision <= r.ToRevision; revision++ {
			must.Equal(t, restore(history, export.Point{Revision: revision}), revision)
			revisions++
		}
		earlier := restore(history, export.Point{Time: r.FromTime})
		for _, m := range s.moments {
			if m.at.Before(r.FromTime) || m.at.After(r.ToTime) {
				continue
			}
			revision := restore(history, export.Point{Time: m.at})
			if revision < earlier || revision > m.revision {
				t.Fatalf("%s gives revision %d, which is not between %d and %d", m.at, revision, earlier, m.revision)
			}
			earlier, times = revision, times+1
		}
		must.Equal(t, restore(history, export.Point{Time: r.ToTime}), r.ToRevision)
	}
	for _, snapshot := range contents.Snapshots {
		must.Equal(t, restore(s.open(snapshot.Location), export.Point{}), snapshot.Revision)
	}
	restore(s.open(s.bucket()), export.Point{})

	t.Logf("the source has %d revisions; checked %d revisions and %d times, in %d ranges with %d snapshots", len(s.states), revisions, times, len(contents.Ranges), len(contents.Snapshots))
	if revisions < 20 || times < 10 {
		t.Error("too few points are listed for the test to mean anything")
	}
}

// checkWithEtcd starts etcd on the newest point, and compares it with the source's hash.
func (s *story) checkWithEtcd(version string) {
	s.revive(0)
	var h hashed
	eventually(s.t, "the newest point has a hash of the source", func() bool {
		h.file = filepath.Join(s.t.TempDir(), "export.db")
		result := must.Have(s.open(s.bucket()).Export(s.t.Context(), export.Point{}, h.file))(s.t)
		if result.Hash != nil {
			h.hash = *result.Hash
		}
		return result.Hash != nil
	})
	s.compareHash(version, h)
}

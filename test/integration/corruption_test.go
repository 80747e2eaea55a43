package integration

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// idleCluster has a value that can be corrupted, and no writer.
type idleCluster struct {
	*testCluster
	etcd  *clientv3.Client
	value string
}

func newIdleCluster(t *testing.T, version string, size int64) idleCluster {
	c := idleCluster{testCluster: newEnv(t, withHosts(3)).running(planned(3, version)), value: rand.Text()}
	c.stopWriting()
	c.etcd = c.client("main-1")
	fill.Etcd(t, c.etcd, size, fill.ObjectSize)
	must.Have(c.etcd.Put(c.deadline(), "/filled/namespace-50/precious", c.value))(t)
	return c
}

// compact leaves a hash of the latest revision in each member's cache.
func (c idleCluster) compact() {
	c.t.Helper()
	const finished = "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds_count"
	before := c.counts(finished)
	revision := must.Have(c.etcd.Put(c.deadline(), "last", "write"))(c.t).Header.Revision
	must.Have(c.etcd.Compact(c.deadline(), revision))(c.t)
	c.eventually("every member to compact", func() bool {
		return slices.EqualFunc(c.counts(finished), before, func(now, before int) bool { return now > before })
	})
}

// corrupt changes the stored value under a running etcd, as a failing disk would.
func (c idleCluster) corrupt(name string) {
	c.t.Helper()
	path := datadir.Database(c.member(name).DataDir)
	c.eventually("the value to reach the disk", func() bool { return bytes.Contains(must.Have(os.ReadFile(path))(c.t), []byte(c.value)) })
	c.signal(syscall.SIGSTOP, name)
	defer c.signal(syscall.SIGCONT, name)
	file := must.Have(os.OpenFile(path, os.O_RDWR, 0))(c.t)
	for _, found := range regexp.MustCompile(c.value).FindAllIndex(must.Have(io.ReadAll(file))(c.t), -1) {
		must.Have(file.WriteAt([]byte("!"), int64(found[0])))(c.t)
	}
	must.Check(c.t, file.Close())
}

// counts returns a metric's value on each member.
func (c *testCluster) counts(metric string) (counts []int) {
	c.t.Helper()
	client := http.Client{Transport: &http.Transport{TLSClientConfig: c.TLS.Clone(), DisableKeepAlives: true}}
	for _, m := range c.members() {
		response, err := client.Get(m.ClientURL + "/metrics")
		must.Check(c.t, err)
		page := must.Have(io.ReadAll(response.Body))(c.t)
		must.Check(c.t, response.Body.Close())
		counts = append(counts, must.Have(strconv.Atoi(string(regexp.MustCompile(metric + ` (\d+)`).FindSubmatch(page)[1])))(c.t))
	}
	return counts
}

// scans counts the times that each member has stopped applying writes to hash its database.
func (c *testCluster) scans() []int { return c.counts("etcd_mvcc_hash_rev_duration_seconds_count") }

func (c idleCluster) expectOnlySuspect(name string) {
	c.t.Helper()
	c.awaitStalled(v1.ReasonDataDiverged, "the data of "+name+" (", "from the majority")
	c.expectSteps("")
	status := c.get().Status
	expect(c.t, "healthy", status.Healthy[:1], "2")
	for _, member := range status.Members {
		expect(c.t, member.Name+" is healthy", member.Healthy, member.Name != name)
	}
}

func TestACorruptIdleLeaderBlocksRemovals(t *testing.T) {
	for _, version := range []string{v35, v36, v37} {
		t.Run(version, func(t *testing.T) {
			c := newIdleCluster(t, version, 0)
			c.compact()
			leader, _ := c.roles()
			c.corrupt(leader)
			c.edit(toMembers(1), func(s *spec) { s.Scaling.Strategy = v1.StrategyUnsafe })
			c.expectOnlySuspect(leader)
		})
	}
}

func TestALargeDatabaseIsComparedWithNoScan(t *testing.T) {
	c := newIdleCluster(t, v36, 2*cluster.SmallDatabase)
	c.compact()
	_, followers := c.roles()
	source, scans := followers[1], c.scans()
	c.corrupt(source)

	c.edit(toVersion(v37))
	c.expectOnlySuspect(source)
	expect(t, "the snapshot", c.get().Status.Snapshot, "")
	expect(t, "scans", c.scans(), scans)

	c.edit(replacing(c.ids()[source]))
	c.awaitReady()
	c.expectSteps(repair + " Snapshot Restart Restart Restart")
	expect(t, "the value", string(must.Have(c.client(source).Get(c.deadline(), "/filled/namespace-50/precious"))(t).Kvs[0].Value), c.value)
}

func TestDivergenceIsNoticedAtRest(t *testing.T) {
	for _, version := range []string{v35, v37} {
		t.Run(version, func(t *testing.T) {
			c := newIdleCluster(t, version, 0)
			c.corrupt("main-2")
			c.compact()
			c.expectOnlySuspect("main-2")
		})
	}
}

func TestCachedHashesCostNoScan(t *testing.T) {
	c := newIdleCluster(t, v36, 2*cluster.SmallDatabase)
	members := etcd.NewClient(c.TLS)
	defer members.Close()
	cached := func() int { return len(members.CachedHashes(t.Context(), c.Runtime.Endpoints(c.key))) }
	expect(t, "hashes before any compaction", cached(), 0)

	scans := c.scans()
	c.compact()
	c.eventually("every member's hash", func() bool { return cached() == 3 })
	expect(t, "scans", c.scans(), scans)

	// A restart empties the member's cache.
	_, followers := c.roles()
	c.keepDown(followers[0], syscall.SIGKILL)()
	c.eventually(followers[0]+" to return", func() bool { return c.probe(followers[0]).HasQuorum })
	scans = c.scans()
	c.eventually("its hash to be left out", func() bool { return cached() == 2 })
	expect(t, "scans after a restart", c.scans(), scans)
}

func TestPagesOutlastCompactionsAndLargeValues(t *testing.T) {
	c := newEnv(t, withHosts(3)).running(planned(3, v35))
	client := c.client("main-1")
	// The page size grows over the small values, so the page that reaches the large values is too large to receive.
	fill.Etcd(t, client, 2<<20, 100)
	for i := range 24 {
		must.Have(client.Put(c.deadline(), "/large/"+strconv.Itoa(i), string(make([]byte, 1<<20))))(t)
	}
	members := etcd.NewClient(c.TLS)
	defer members.Close()

	result := make(chan cluster.Hashes, 1)
	go func() {
		result <- members.Hashes(t.Context(), cluster.Hashing{ClientURLs: c.Runtime.Endpoints(c.key), InPages: true})
	}()
	// These compactions take far fewer calls than the thousand pages, so they happen during the comparison.
	for range 10 {
		must.Have(client.Compact(c.deadline(), must.Have(client.Put(c.deadline(), "key", "value"))(t).Header.Revision))(t)
	}
	hashes := <-result
	expect(t, "the failure", hashes.Error, "")
	expect(t, "hashes", len(hashes.Sums), 3)
	expect(t, "different hashes", len(slices.Compact(slices.Collect(maps.Values(hashes.Sums)))), 1)
}

func TestAMemberThatLacksTheLastWriteBlocksRemovals(t *testing.T) {
	c := newIdleCluster(t, v36, 0)
	_, followers := c.roles()
	c.loseKey(followers[0], c.value)
	c.edit(toMembers(1), func(s *spec) { s.Scaling.Strategy = v1.StrategyUnsafe })
	c.expectOnlySuspect(followers[0])
}

// loseKey deletes the record that holds the text from a member's database, and starts the member again.
func (c *testCluster) loseKey(name, text string) {
	c.t.Helper()
	c.eventually(name+" to have every write", func() bool { return c.probe(name).HasQuorum })
	release := c.keepDown(name, syscall.SIGTERM)
	db := must.Have(bolt.Open(datadir.Database(c.member(name).DataDir), 0o600, nil))(c.t)
	must.Check(c.t, db.Update(func(tx *bolt.Tx) error {
		keys := tx.Bucket([]byte("key")).Cursor()
		for revision, value := keys.First(); revision != nil; revision, value = keys.Next() {
			if bytes.Contains(value, []byte(text)) {
				return keys.Delete()
			}
		}
		return errors.New("the key is not there")
	}))
	must.Check(c.t, db.Close())
	release()
	c.eventually(name+" to return", func() bool { return c.probe(name).HasQuorum })
}

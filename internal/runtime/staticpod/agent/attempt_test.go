package agent

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/must"
)

// writeUpTo stands in for an etcd that has run on a database.
func (h *host) writeUpTo(database string, revision int64) {
	db, err := bolt.Open(database, 0o600, &bolt.Options{NoSync: true})
	h.must(err)
	h.must(db.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucketIfNotExists([]byte("key"))
		h.must(err)
		return keys.Put(append(binary.BigEndian.AppendUint64(nil, uint64(revision)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), nil)
	}))
	h.must(db.Close())
}

// databaseAt returns a file like a copy of a member's database, at the given revision.
func (h *host) databaseAt(revision int64) string {
	path := h.snapshotBy("3.6.0")
	h.writeUpTo(path, revision)
	info, err := os.Stat(path)
	h.must(err)
	h.must(os.Truncate(path, info.Size()/512*512))
	return path
}

func (h *host) revision() int64 { return must.Have(source.Revision(datadir.Database(h.DataDir)))(h.t) }

func (h *host) loseData() { h.must(os.RemoveAll(h.DataDir)) }

// listedHost is a host whose peer port gives the cluster ID of its last restore, if it is up.
type listedHost struct {
	*host
	clusterID string
	up        bool
}

func newPeers(t *testing.T, names ...string) (hosts []*listedHost, peers map[string]string) {
	t.Parallel()
	peers = map[string]string{}
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	for _, name := range names {
		p := &listedHost{host: newHost(t)}
		port := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
			if p.up {
				response.Header().Set("X-Etcd-Cluster-ID", p.clusterID)
			}
		}))
		p.write(p.pkiPath("ca.crt"), string(authority.CertPEM()))
		p.must(must.Have(authority.Issue(name, []string{"127.0.0.1"}))(t).Write(p.PKIDir, "peer"))
		own := must.Have(pki.LoadClientTLS(p.pkiPath("ca.crt"), p.pkiPath("peer.crt"), p.pkiPath("peer.key")))(t)
		pair := must.Have(tls.LoadX509KeyPair(p.pkiPath("peer.crt"), p.pkiPath("peer.key")))(t)
		port.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: own.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
		port.StartTLS()
		t.Cleanup(port.Close)
		p.write(p.manifestPath(etcdFile), strings.Replace(p.original, "    - --data-dir", "    - --name="+name+"\n    - --initial-advertise-peer-urls="+port.URL+"\n    - --data-dir", 1))
		hosts, peers[name] = append(hosts, p), port.URL
	}
	return hosts, peers
}

func (p *listedHost) mustRestore(wanted Recovery) Recovered {
	p.t.Helper()
	done, err := p.restore(wanted)
	p.must(err)
	p.clusterID = done.Member.ClusterID()
	return done
}

func TestASecondRestoreRaisesTheRevisionAlikeOnEveryHost(t *testing.T) {
	hosts, peers := newPeers(t, "a", "b", "c", "d")
	newer, older := Recovery{Snapshot: hosts[0].databaseAt(5000), Peers: peers}, Recovery{Snapshot: hosts[0].databaseAt(70), Peers: peers}
	for round, wanted := range []Recovery{newer, older, newer} {
		var first Recovered
		for i, h := range hosts {
			done := h.mustRestore(wanted)
			if i == 0 {
				first = done
			}
			expect(t, "the token", done.Member.Token, first.Member.Token)
			expect(t, "the revision", h.revision(), first.Database.Revision+int64(round+1)*1_000_000_000)
			expect(t, "a second run changes nothing", h.mustRestore(wanted).Already, true)
			h.writeUpTo(datadir.Database(h.DataDir), h.revision()+int64(i)*1000)
		}
		// One host is left with only the note, one with only the agent's journal, and one with only its data.
		hosts[1].loseData()
		hosts[2].report(v1.EtcdMemberSpec{})
		hosts[2].loseData()
		hosts[3].must(os.RemoveAll(filepath.Join(hosts[3].StateDir, "restore.json")))
	}
}

func TestAHostThatMissedARestoreFollowsItsPeers(t *testing.T) {
	hosts, peers := newPeers(t, "a", "b", "c")
	a, b, c := hosts[0], hosts[1], hosts[2]
	b.mustRestore(Recovery{Snapshot: b.databaseAt(5000)})
	a.up, b.up, c.up = true, true, true

	wanted := Recovery{Snapshot: a.databaseAt(70), Peers: peers}
	expect(t, "a's attempt, with nothing to go by", a.mustRestore(wanted).Attempt, 1)
	done := b.mustRestore(wanted)
	expect(t, "b's attempt", done.Attempt, 2)
	expect(t, "the peers that are behind", done.Behind, []string{"a"})
	expect(t, "c's token", c.mustRestore(wanted).Member.Token, done.Member.Token)
	expect(t, "a's token, from the same command", a.mustRestore(wanted).Member.Token, done.Member.Token)
}

func TestAnAttemptThatIsTooLowIsRejected(t *testing.T) {
	h := newMemberHost(t)
	h.writeUpTo(datadir.Database(h.DataDir), 3_000_000_123)
	_, err := h.restore(Recovery{Snapshot: h.databaseAt(70), Attempt: 3})
	expectText(t, fmt.Sprint(err), "--attempt 4")
	expect(t, "the revision", h.revision(), 3_000_000_123)
}

func TestAHostThatLostItsRestoredDataStartsNoClusterUnlessItIsAlone(t *testing.T) {
	hosts, peers := newPeers(t, "a", "b")
	together, alone := Recovery{Snapshot: hosts[0].databaseAt(70), Peers: peers}, Recovery{Snapshot: hosts[0].databaseAt(70)}
	hosts[0].mustRestore(together)
	hosts[0].loseData()
	_, err := hosts[0].restore(together)
	expectText(t, fmt.Sprint(err), "the same ID", "--attempt 2")

	hosts[1].mustRestore(alone)
	hosts[1].loseData()
	expect(t, "the attempt", hosts[1].mustRestore(alone).Attempt, 2)
}

func TestAHostsOwnDataRestoresOnlyThatHost(t *testing.T) {
	hosts, peers := newPeers(t, "a", "b")
	h := hosts[0]
	h.must(os.Rename(h.databaseAt(70), datadir.Database(h.DataDir)))
	_, err := h.restore(Recovery{Snapshot: h.DataDir, Peers: peers})
	expectText(t, fmt.Sprint(err), "this node's own database")
	done := h.mustRestore(Recovery{Snapshot: h.DataDir})
	expect(t, "the revision", h.revision(), 1_000_000_070)
	expect(t, "that of the former data", must.Have(source.Revision(filepath.Join(done.Aside, "snap", "db")))(t), 70)
}

func TestARestoreOfAHostsOwnDataIsFinishedOnceAndOnlyOnce(t *testing.T) {
	h := newMemberHost(t)
	h.must(os.Rename(h.databaseAt(70), datadir.Database(h.DataDir)))
	wanted, blocker := Recovery{Snapshot: h.DataDir}, fsutil.StagingPath(h.manifestPath(etcdFile))
	h.write(filepath.Join(blocker, "file"), "")
	if _, err := h.restore(wanted); err == nil {
		t.Fatal("it finished with no manifest")
	}
	// This simulates a run that ended between moving the old data and installing the new data.
	h.must(errors.Join(os.RemoveAll(blocker), os.RemoveAll(filepath.Join(h.DataDir, "member")), os.RemoveAll(h.restoreDir(""))))
	for _, already := range []bool{false, true} {
		done, err := h.restore(wanted)
		h.must(err)
		expect(t, "it had finished already", done.Already, already)
		expect(t, "the revision", h.revision(), 1_000_000_070)
		expect(t, "directories", len(h.dataFiles()), 2)
	}
}

func TestARestoreWaitsForTheDataDisk(t *testing.T) {
	h := newMemberHost(t)
	h.journal.OwnDisk = true
	h.must(h.journal.save())
	wanted := Recovery{Snapshot: h.databaseAt(70)}
	_, err := h.restore(wanted)
	expectText(t, fmt.Sprint(err), "is not mounted")
	expect(t, "the manifest", h.manifest(etcdFile), h.original)

	h.write(filepath.Join(h.DataDir, useThisDisk), "")
	_, err = h.restore(wanted)
	h.must(err)
	expect(t, "the data's state", h.report(v1.EtcdMemberSpec{}).Data, v1.DataPresent)
}

func TestARestoreOnAWipedMachineReplacesTheOneBefore(t *testing.T) {
	h := newMemberHost(t)
	wanted := Recovery{Snapshot: h.databaseAt(70)}
	first := must.Have(h.restore(wanted))(t)
	h.loseData()
	h.must(os.RemoveAll(h.StateDir))

	second := must.Have(h.restore(wanted))(t)
	expect(t, "the attempt", second.Attempt, first.Attempt)
	expect(t, "the cluster's ID is the same", second.Member.ClusterID() == first.Member.ClusterID(), false)

	// The data alone tells a repeat of the command.
	h.must(os.RemoveAll(h.StateDir))
	again := must.Have(h.restore(wanted))(t)
	expect(t, "it had finished already", again.Already, true)
	expect(t, "the token", again.Member.Token, second.Member.Token)
}

func TestAnInterruptedRestoreKeepsItsToken(t *testing.T) {
	for name, stored := range map[string]func(string) string{"salted": strings.Clone, "of the first release": unsalted} {
		t.Run(name, func(t *testing.T) {
			h := newMemberHost(t)
			wanted := Recovery{Snapshot: h.databaseAt(70)}
			token := stored(must.Have(h.restore(wanted))(t).Member.Token)
			// This simulates a run that ended before it had installed the new data.
			h.loseData()
			h.must(errors.Join(os.RemoveAll(h.StateDir), h.saveRestoreNote(&restoreNote{newData: newData{Token: token}})))
			for _, already := range []bool{false, true} {
				done := must.Have(h.restore(wanted))(t)
				expect(t, "it had finished already", done.Already, already)
				expect(t, "the token", done.Member.Token, token)
			}
		})
	}
}

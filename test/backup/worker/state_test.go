package worker

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

// keys is all that etcd holds at a revision.
type keys map[string]pair

type pair struct {
	Value                             string
	Created, Modified, Version, Lease int64
}

func (k keys) add(kv *mvccpb.KeyValue) {
	k[string(kv.Key)] = pair{fmt.Sprintf("%.8x", sha256.Sum256(kv.Value)), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
}

// read returns the cluster's keys at a revision, and its latest revision. The revision 0 is the latest.
func (e *env) read(revision int64) (keys, int64) {
	e.t.Helper()
	return readCluster(e.t, e.Client, revision)
}

func readCluster(t *testing.T, client *clientv3.Client, revision int64) (keys, int64) {
	t.Helper()
	var response *clientv3.GetResponse
	eventually(t, fmt.Sprint("etcd serves revision ", revision), func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var err error
		response, err = client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
		return err == nil
	})
	all := keys{}
	for _, kv := range response.Kvs {
		all.add(kv)
	}
	return all, response.Header.Revision
}

// database is what a snapshot file holds.
type database struct {
	keys keys
	// ttls has the lifetime of each lease.
	ttls map[int64]int64
}

// readDatabase reads a file as etcd would, and with none of the code that wrote it.
func readDatabase(t *testing.T, file string) database {
	t.Helper()
	db := must.Have(bolt.Open(file, 0, &bolt.Options{ReadOnly: true}))(t)
	defer func() { must.Check(t, db.Close()) }()
	found := database{keys{}, map[int64]int64{}}
	must.Check(t, db.View(func(tx *bolt.Tx) error {
		must.Check(t, tx.Bucket([]byte("key")).ForEach(func(name, row []byte) error {
			var kv mvccpb.KeyValue
			must.Check(t, proto.Unmarshal(row, &kv))
			if isDelete := len(name) == 18; isDelete {
				delete(found.keys, string(kv.Key))
			} else if len(row) > 0 { // a restore raises the revision with an empty row
				must.Equal(t, int64(binary.BigEndian.Uint64(name)), kv.ModRevision)
				found.keys.add(&kv)
			}
			return nil
		}))
		return tx.Bucket([]byte("lease")).ForEach(func(_, row []byte) error {
			var lease leasepb.Lease
			err := proto.Unmarshal(row, &lease)
			found.ttls[lease.ID] = lease.TTL
			return err
		})
	}))
	return found
}

// serve starts etcd on a snapshot file, with its earlier revisions.
func serve(t *testing.T, version, file string) *workertest.Cluster {
	t.Helper()
	restored := workertest.New(t, version, 1)
	m := restored.Members[0]
	alone := restore.Alone(m.Name, m.PeerURL, "restored")
	alone.KeepHistory = true
	db := must.Have(source.Open(file, t.TempDir()))(t)
	must.Check(t, db.CheckVersion(version))
	must.Check(t, restore.Stage(m.DataDir, db, alone, ""))
	return restored.Start()
}

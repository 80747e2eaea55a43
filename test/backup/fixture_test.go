package backup

import (
	"flag"
	"path/filepath"
	"testing"
	"time"

	"filippo.io/age"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

var keepFormatIn = flag.String("keep-format-in", "", "write backups in today's format into this new directory, and restore those")

// keptIdentity returns the key of the kept backups. It protects nothing else.
func keptIdentity(t *testing.T) *age.X25519Identity {
	return must.Have(backup.ReadIdentities("testdata/identity.txt"))(t)[0].(*age.X25519Identity)
}

func writeKeptBackup(t *testing.T, dir string, recipients ...age.Recipient) {
	source, ctx := workertest.New(t, "3.6.17", 1, quickElection...).Start(), t.Context()
	client := source.Client
	must.Have(client.Put(ctx, "/a", "1"))(t)
	tape := startTaping(t, source, store.Dir(dir), recipients...)
	must.Have(pb.NewLeaseClient(client.ActiveConnection()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 0x1234, TTL: 3600}))(t)
	must.Have(client.Txn(ctx).Then(clientv3.OpPut("/a", "2"), clientv3.OpPut("/b/1", "\x00\xff"), clientv3.OpPut("/b/2", "")).Commit())(t)
	must.Have(client.Put(ctx, "/leased", "3", clientv3.WithLease(0x1234)))(t)
	tape.segment()
	tape.segment()
	must.Have(client.Delete(ctx, "/b/", clientv3.WithPrefix()))(t)
	tape.segment()
}

// TestKeptBackupsRestore reads what a release has stored. Never change those files. A new format gets a new
// directory beside them.
func TestKeptBackupsRestore(t *testing.T) {
	t.Parallel()
	dir, identity := "testdata/format-1", keptIdentity(t)
	if *keepFormatIn != "" {
		dir = *keepFormatIn
		writeKeptBackup(t, filepath.Join(dir, "plain"))
		writeKeptBackup(t, filepath.Join(dir, "encrypted"), identity.Recipient())
	}
	a, leased := `"/a"="2" created 2, modified 3, version 2, lease 0 of 0 s`, `"/leased"="3" created 4, modified 4, version 1, lease 1234 of 3600 s`
	for _, kind := range []string{"plain", "encrypted"} {
		opened, file := openSource(t, filepath.Join(dir, kind), identity), filepath.Join(t.TempDir(), "export.db")
		must.Equal(t, exportedRevision(t, opened, export.Point{Time: newYear.Add(1015 * time.Millisecond)}), 3)
		result := must.Have(opened.Export(t.Context(), export.Point{}, file))(t)
		must.Equal(t, []int64{result.Revision, result.Hash.Revision, int64(result.Segments)}, []int64{5, 5, 3})

		restored := serveExport(t, "3.6.17", file)
		must.Equal(t, keysAt(t, restored.Client, 0), []string{a, leased})
		must.Equal(t, keysAt(t, restored.Client, 3), []string{
			a, `"/b/1"="\x00\xff" created 3, modified 3, version 1, lease 0 of 0 s`, `"/b/2"="" created 3, modified 3, version 1, lease 0 of 0 s`,
		})
		must.Check(t, worker.CompareHash(t.Context(), restored.TLS, restored.Members[0].ClientURL, *result.Hash))

		// A later worker resumes the history only if it computes the same mark.
		kept := store.Dir(filepath.Join(dir, kind))
		tip, _, err := must.Have(backup.ReadCatalog(t.Context(), kept, ourID))(t).Resume(t.Context(), kept, result.ClusterID)
		must.Check(t, err)
		marker := backup.NewMarker([]byte("key"))
		for _, event := range (<-restored.Client.Watch(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(5))).Events {
			must.Check(t, marker.Add(event))
		}
		must.Equal(t, marker.Sum(), tip.Position.Mark)
	}
}

package survivor

import (
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestEveryKindOfRequestIsApplied puts an old database beside a log with leases, alarms and users. The log must
// give what etcd itself had made of those requests.
func TestEveryKindOfRequestIsApplied(t *testing.T) {
	for _, version := range []string{"3.5.9", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c, ctx := workertest.New(t, version, 1).Start(), t.Context()
			m, client := c.Members[0], c.Client
			m.Stop()
			old := must.Have(os.ReadFile(datadir.Database(m.DataDir)))(t)
			c.Start()

			revoked, kept := must.Have(client.Grant(ctx, 3600))(t).ID, must.Have(client.Grant(ctx, 3600))(t).ID
			c.Put("/write/revoked", clientv3.WithLease(revoked))
			c.Put("/write/kept", clientv3.WithLease(kept))
			must.Have(client.Revoke(ctx, revoked))(t)
			must.Have(client.Compact(ctx, c.Put("/write/compacted")))(t)
			must.Have(client.UserAdd(ctx, "root", "password"))(t)
			must.Have(client.RoleAdd(ctx, "root"))(t)
			must.Have(client.UserGrantRole(ctx, "root", "root"))(t)
			must.Have(client.AuthEnable(ctx))(t)
			last := c.Put("/write/authenticated")
			alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: m.ID()}
			must.Have(pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, alarm))(t)
			if _, err := client.Put(ctx, "/write/refused", ""); err == nil {
				t.Fatal("etcd took a write during NOSPACE")
			}
			m.Process.Stop(0)
			must.Check(t, os.WriteFile(datadir.Database(m.DataDir), old, 0o600))

			db := must.Have(source.Open(m.DataDir, filepath.Join(t.TempDir(), "scratch")))(t)
			if db.Revision != last || !db.Auth || !db.NoSpace {
				t.Errorf("got revision %d, authentication %v and NOSPACE %v; want revision %d, with both", db.Revision, db.Auth, db.NoSpace, last)
			}
			if listed := must.Have(source.Members(m.DataDir))(t); len(listed) != 1 || listed[0].PeerURL != m.PeerURL {
				t.Errorf("got the members %+v, want only %s", listed, m.Name)
			}
			keys, _ := recoverFrom(t, c, m)
			if len(keys) != 3 || keys["/write/kept"].GetLease() != int64(kept) || keys["/write/compacted"] == nil || keys["/write/authenticated"] == nil {
				t.Errorf("got the keys %v", keys)
			}
		})
	}
}

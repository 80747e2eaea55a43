package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const etcdVersion = "3.6.17"

// Etcd is a real etcd cluster, which any number of plans may take for their own.
type Etcd struct {
	Members []*Member
	Client  *clientv3.Client

	id string
	// quota is the flag that the members share with their plans.
	quota string
}

// Member is one process of an Etcd.
type Member struct {
	*child.Process
	id, address, log string
	command          []string
}

// StartEtcd starts a cluster whose members are named by their numbers, from 1. The quota is in bytes.
func (f *Fleet) StartEtcd(t testing.TB, members int, quota int64) *Etcd {
	binary := must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), etcdVersion))(t)
	e := &Etcd{quota: fmt.Sprint(quota)}
	var peers, endpoints []string
	ports := freeports.Reserve(t, 2*members)
	for i := range members {
		m := &Member{address: "127.0.0.1:" + ports[2*i]}
		name, client, peer := strconv.Itoa(i+1), "http://"+m.address, "http://127.0.0.1:"+ports[2*i+1]
		m.command = []string{
			binary, "--name=" + name, "--unsafe-no-fsync", "--quota-backend-bytes=" + e.quota,
			// A busy machine must cause no election.
			"--heartbeat-interval=300", "--election-timeout=3000",
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client, "--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
		}
		e.Members, peers, endpoints = append(e.Members, m), append(peers, name+"="+peer), append(endpoints, client)
	}
	for _, m := range e.Members {
		m.command = append(m.command, "--initial-cluster="+strings.Join(peers, ","))
		m.StartEmpty(t)
	}

	probes := etcd.NewClient(nil)
	defer probes.Close()
	for i, m := range e.Members {
		f.Await(t, func() error {
			select {
			case <-m.Done():
				t.Fatalf("etcd has exited (%v):\n%s", m.Err(), must.Have(os.ReadFile(m.log))(t))
			default:
			}
			status := probes.Probe(t.Context(), endpoints[i])
			if e.id, m.id = status.ClusterID, status.MemberID; !status.HasQuorum {
				return fmt.Errorf("etcd has no quorum: %+v", status)
			}
			return nil
		})
	}
	e.Client = must.Have(clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop()}))(t)
	t.Cleanup(func() { _ = e.Client.Close() })
	return e
}

// StartEmpty starts the member on a new data directory. A cluster of one member gets the same IDs each time.
func (m *Member) StartEmpty(t testing.TB) {
	cmd := exec.Command(m.command[0], m.command[1:]...)
	dir := t.TempDir()
	m.log = filepath.Join(dir, "log")
	cmd.Args = append(cmd.Args, "--data-dir="+filepath.Join(dir, "data"), "--log-outputs="+m.log)
	process := must.Have(child.Start(cmd))(t)
	t.Cleanup(func() { process.Stop(0) })
	m.Process = process
}

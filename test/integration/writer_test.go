package integration

import (
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

// Every other test relies on the writer to detect a lost write.
func TestWriterCountsLostWritesAndPauses(t *testing.T) {
	c := newEnv(t).running(planned(1, v35))
	c.stopWriting()
	client := c.client("main-1")
	must.Have(client.Delete(c.deadline(), "/etcdplan/", clientv3.WithPrefix()))(t)

	writer := rehearsal.NewWriter(c.TLS, func() []string { return c.Runtime.Endpoints(c.key) })
	finish := writer.Start(writeInterval)
	c.eventually("writes", func() bool { return writer.Figures().Acknowledged >= 20 })
	oldest := must.Have(client.Get(c.deadline(), "/etcdplan/", clientv3.WithPrefix(), clientv3.WithLimit(2)))(t).Kvs
	must.Have(client.Delete(c.deadline(), string(oldest[0].Key)))(t)
	must.Have(client.Put(c.deadline(), string(oldest[1].Key), "another value"))(t)
	writes := finish(c.deadline())
	expect(t, "lost, and read back", []any{writes.Lost, writes.ReadBack}, []any{2, true})

	c.signal(syscall.SIGSTOP, "main-1")
	finish = writer.Start(writeInterval)
	c.eventually("a write to time out", func() bool { return writer.Figures().Failed > 0 })
	writes = finish(c.deadline())
	expect(t, "acknowledged, and read back", []any{writes.Acknowledged, writes.ReadBack}, []any{0, false})
	expect(t, "the pause covers the write's deadline", writes.LongestPauseMs >= 2000, true)
}

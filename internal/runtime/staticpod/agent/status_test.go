package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func TestDataThatEtcdMadeAnewIsLost(t *testing.T) {
	const behind = `{"level":"panic","msg":"tocommit(708) is out of range [lastIndex(%d)]. Was the raft log corrupted, truncated, or lost?"}`
	h := newHost(t)
	for restarts, run := range []struct {
		name, lastLine string
		want           v1.DataState
	}{
		{"with an empty log", fmt.Sprintf(behind, 0), v1.DataLost},
		{"killed after it caught up", `{"level":"info","msg":"ready to serve client requests"}`, v1.DataPresent},
		{"with a short log", fmt.Sprintf(behind, 700), v1.DataPresent},
	} {
		log := filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", fmt.Sprintf("%d.log", restarts))
		h.write(log, "2026-01-01T00:00:00Z stderr F "+run.lastLine+"\n")
		h.must(os.Chtimes(log, time.Time{}, time.Unix(int64(restarts+1), 0)))
		expect(t, "the data of a run "+run.name, h.report(v1.EtcdMemberSpec{}).Data, run.want)
	}
}

package process

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/test/endings"
	"github.com/etcdplan/etcdplan/test/must"
)

const tested = "3.6.17"

// newLoneHost is driven by the test, and has a member that has yet to start.
func newLoneHost(t *testing.T, binaries *etcdbin.Store) *host {
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	r := New(Options{
		Address: "127.0.0.1", Binaries: binaries, Authority: authority, ClientTLS: must.Have(authority.ClientTLS(must.Have(authority.Issue("client", nil))(t)))(t),
		Changed: func([]Member) {}, Fault: func(err error) { t.Error(err) },
	})
	key := types.NamespacedName{Name: "store"}
	h := must.Have(newHost(r, &localCluster{authority: authority}, key, types.NamespacedName{Name: "store-1"}, t.TempDir()))(t)
	r.clusters[key] = &localCluster{endpoints: []string{h.client.url}}
	t.Cleanup(r.Close)
	t.Cleanup(h.shutDown)
	must.Check(t, h.Bootstrap(t.Context(), &v1.Instruction{Config: &v1.MemberConfig{Version: tested}}))
	return h
}

func TestLastExitIsEtcdsReason(t *testing.T) {
	binaries := etcdbin.New(t.TempDir())
	must.Check(t, os.MkdirAll(filepath.Dir(binaries.Path(tested)), 0o700))
	must.Check(t, os.WriteFile(binaries.Path(tested), []byte("#!/bin/sh\ncat ending >&2\nexit 2\n"), 0o700))
	h := newLoneHost(t, binaries)
	for _, ending := range endings.All(t) {
		must.Check(t, os.WriteFile(filepath.Join(h.dir, "ending"), []byte(ending.Log), 0o600))
		must.Check(t, h.start(t.Context()))
		<-h.process.Done()
		h.superviseProcess(t.Context())
		ending.Check(t, h.actual.LastExit)
	}
}

func TestAHostBoundsItsCopiesAndKnowsItsRevision(t *testing.T) {
	h := newLoneHost(t, must.Have(etcdbin.Open())(t))
	for i := range retention.Count + 2 {
		must.Check(t, os.Mkdir(fmt.Sprintf("%sa%d-%d", h.copies().RemovedPrefix, i, time.Now().Unix()), 0o700))
	}
	copiesAfterSweep := func() int {
		h.sweptAt = time.Time{}
		h.expireCopies(t.Context())
		return len(must.Have(h.copies().Copies())(t))
	}
	if left := copiesAfterSweep(); left != retention.Count+2 {
		t.Errorf("with no cluster, %d copies are left", left)
	}

	must.Check(t, h.start(t.Context()))
	for deadline := time.Now().Add(time.Minute); h.process.served.Load() == nil; time.Sleep(busyInterval) {
		if time.Now().After(deadline) {
			t.Fatal("etcd does not serve")
		}
	}
	if left := copiesAfterSweep(); left != retention.Count {
		t.Errorf("with a cluster, %d copies are left", left)
	}

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: h.runtime.options.ClientTLS.Clone(), DisableKeepAlives: true}}
	for range 5 {
		response, err := client.Post(h.client.url+"/v3/kv/put", "application/json", strings.NewReader(`{"key": "a2V5"}`))
		must.Check(t, err)
		must.Check(t, response.Body.Close())
	}
	h.process.Stop(time.Minute)
	if h.superviseProcess(t.Context()); h.actual.DataRevision != 6 {
		t.Errorf("after 5 writes, the stopped member has revision %d", h.actual.DataRevision)
	}
}

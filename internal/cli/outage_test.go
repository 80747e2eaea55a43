package cli_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

func hanging(_ http.ResponseWriter, r *http.Request) bool {
	<-r.Context().Done()
	return true
}

func TestWithoutAQuorumCommandsFailFastAndSayWhy(t *testing.T) {
	const quorum = "The likely cause is that etcd has lost its quorum. Run 'etcdplan doctor' as root on a control-plane node"
	withoutEtcd := answering("/readyz", 500, "[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed")
	at := func(answer handler) string {
		return serve(t, func(w http.ResponseWriter, r *http.Request) { answer(w, r) })
	}
	gone := &httptest.Server{URL: "http://127.0.0.1:" + freeports.Reserve(t, 1)[0]}

	type failure struct{ kubeconfig, command, says string }
	together(t, map[string]failure{
		"reads hang":             {at(firstOf(withoutEtcd, hanging)), "status", quorum},
		"also for suspend":       {at(firstOf(withoutEtcd, hanging)), "suspend", quorum},
		"everything hangs":       {at(hanging), "status", quorum},
		"a timeout of one's own": {at(firstOf(withoutEtcd, hanging)), "status --request-timeout=1s", quorum},
		"the server has exited":  {kubeconfigFor(t, gone), "status", "connection refused). Check that this is the cluster that you mean"},
		"behind a balancer":      {at(answering("/", 502, "")), "status", quorum},
		"etcd has no leader":     {at(firstOf(answering("/readyz", 200, "ok"), answering("/", 500, "etcdserver: no leader"))), "status", quorum},
		"the server is starting": {
			at(firstOf(answering("/readyz", 500, "[-]poststarthook/rbac/bootstrap-roles failed"), answering("/", 403, "not yet"))), "status", "its check poststarthook/rbac/bootstrap-roles fails",
		},
		"a true refusal": {at(firstOf(answering("/readyz", 200, "ok"), answering("/", 403, "not you"))), "status", "etcdplan: reading the plans: not you"},
	}, func(t *testing.T, want failure) {
		start, words := time.Now(), strings.Fields(want.command)
		code, _, stderr := liveCluster{kubeconfig: want.kubeconfig}.run(t, words[0], words[1:]...)
		if took := time.Since(start); code != 2 || !strings.Contains(stderr, want.says) || took > 15*time.Second {
			t.Errorf("exit code %d after %s, want %q\n%s", code, took, want.says, stderr)
		}
	})
}

func TestASlowAPIServerThatIsReadyIsWaitedFor(t *testing.T) {
	c := startCluster(t)
	c.addPlan(t)
	checkups := make(chan struct{}, 100)
	code, _, stderr := c.behind(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/readyz" {
			checkups <- struct{}{}
			return answering("/", 200, "ok")(w, r)
		}
		<-checkups
		<-checkups
		return false
	}).run(t, "resume")
	if code != 0 {
		t.Errorf("exit code %d\n%s", code, stderr)
	}
}

func TestWatchOutlastsTheAPIServer(t *testing.T) {
	c := startCluster(t)
	p := c.addPlan(t, inMidUpgrade)
	var server atomic.Value
	server.Store(answering("/", 403, "roles are not loaded"))
	flaky := c.behind(t, func(w http.ResponseWriter, r *http.Request) bool { return server.Load().(handler)(w, r) })

	ctx, interrupt := context.WithTimeout(t.Context(), 2*time.Minute)
	defer interrupt()
	screens, out := io.Pipe()
	exit := make(chan int, 1)
	go func() {
		exit <- cli.Run(ctx, []string{"status", "-w", "--kubeconfig", flaky.kubeconfig}, nil, out, out)
		_ = out.Close()
	}()
	lines := bufio.NewScanner(screens)
	await := func(text string) {
		t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("it ended before %q", text)
	}

	dead := election{holder: "m", confirmed: p, stoppedAt: time.Now().Add(-time.Hour)}.answer
	await("Still trying")
	server.Store(leading(p).answer)
	await("State      Not ready")
	for _, trouble := range []struct {
		server handler
		shows  string
	}{
		{answering("/", 502, ""), "The API server does not answer"},
		{answering("/", 403, "roles are not loaded"), "roles are not loaded"},
		{answering("/", 401, ""), "to provide credentials"},
		{answering("/", 404, "no such path yet"), "Reading the plan"},
		{firstOf(dead, agentWith(`etcdplan_agent_member_up 1`)), "the member has no quorum"},
		{firstOf(dead, agentWith(`etcdplan_agent_member_healthy 1`)), "the member is healthy"},
	} {
		server.Store(trouble.server)
		await(trouble.shows)
	}
	p.Status.Phase = v1.PhaseSteady
	must.Check(t, c.Status().Update(t.Context(), p))
	server.Store(leading(p).answer)
	await("Phase      Steady")
	interrupt()
	go func() { _, _ = io.Copy(io.Discard, screens) }()
	if code := <-exit; code != 0 {
		t.Errorf("exit code %d", code)
	}
}

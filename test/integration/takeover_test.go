package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"testing"

	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

func joining(endpoints ...string) func(*spec) {
	return func(s *spec) { s.Bootstrap.Join = &v1.Join{Endpoints: endpoints} }
}

func TestMigratingFromAnotherCluster(t *testing.T) {
	e := newEnv(t)
	old := e.begin("old", planned(1, v35))
	clusterID := old.awaitReady().Status.ClusterID
	must.Have(old.client("old-1").Put(e.deadline(), "from", "before"))(t)
	old.stopWriting()
	must.Check(t, e.Client.Delete(e.deadline(), old.get()))

	c := e.begin("main", planned(3, v36, joining(old.member("old-1").ClientURL)))
	c.await("Bootstrapped", func(plan *v1.EtcdLifecyclePlan) bool { return conditions.IsTrue(plan, v1.BootstrappedCondition) })
	expect(t, "members when Bootstrapped", len(c.probe("main-3").Members), 3)
	expect(t, "the cluster", c.awaitReady().Status.ClusterID, clusterID)
	c.expectSteps("Adopt AddLearner Promote AddLearner Promote AddLearner Promote RemoveMember Snapshot Restart Restart Restart")
	expect(t, "keys from before", must.Have(c.client("main-1").Get(e.deadline(), "from"))(t).Count, 1)
}

func TestRehearsalNeverContactsARealCluster(t *testing.T) {
	const production = "https://127.0.0.1:1"
	e := newEnv(t)
	e.stopController()
	e.startController(func(config *tls.Config) etcd.Cluster { return forbidding{etcd.Connect(config), t, production} })
	c := e.begin("main", planned(1, v35, joining(production)))
	c.awaitReady()
	c.expectSteps("CreateCluster")
}

type forbidding struct {
	etcd.Cluster
	t   *testing.T
	url string
}

func (f forbidding) Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus {
	if slices.Contains(clientURLs, f.url) {
		f.t.Errorf("%s was asked", f.url)
	}
	return f.Cluster.Observe(ctx, clientURLs)
}

func TestAnnotationReplacesAMemberWithNoCommit(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	annotation := fmt.Sprintf(`{"metadata": {"annotations": {%q: "dead, 00%s"}}}`, v1.ReplaceAnnotation, c.ids()["main-2"])
	must.Check(t, c.Client.Patch(c.deadline(), c.get(), client.RawPatch(types.MergePatchType, []byte(annotation))))
	c.awaitRepair()
	expect(t, "the removed member", c.expectSteps("AddLearner Promote RemoveMember").only(v1.ActionRemoveMember)[0].Member, "main-2")
	expect(t, "the generation", c.get().Generation, 1)
}

package integration

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAuthenticationHoldsAChangeUntilTheUserHasRoot(t *testing.T) {
	c := newEnv(t).running(planned(3, v36))
	c.stopWriting()
	ctx, own := c.deadline(), c.client("main-1")
	must.Have(own.RoleAdd(ctx, "root"))(t)
	must.Have(own.UserAdd(ctx, "root", "made-up"))(t)
	must.Have(own.UserGrantRole(ctx, "root", "root"))(t)
	must.Have(own.AuthEnable(ctx))(t)
	c.awaitStalled(v1.ReasonAccessDenied, `rejects the user "etcdplan"`, "the role root")

	c.edit(toVersion(v37))
	c.awaitStalled(v1.ReasonAccessDenied, `rejects the user "etcdplan"`)
	c.expectSteps("")

	root := must.Have(clientv3.New(clientv3.Config{Endpoints: own.Endpoints(), TLS: c.TLS, Logger: own.GetLogger(), Username: "root", Password: "made-up"}))(t)
	defer func() { _ = root.Close() }()
	must.Have(root.UserAddWithOptions(ctx, "etcdplan", "", &clientv3.UserAddOptions{NoPassword: true}))(t)
	must.Have(root.UserGrantRole(ctx, "etcdplan", "root"))(t)
	c.awaitReady()
	c.expectAllOn(v37)

	c.edit(replacing(c.ids()["main-2"]))
	c.awaitRepair()
	c.expectAllOn(v37)
}

package integration

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/rotation"
	"github.com/etcdplan/etcdplan/test/must"
)

// clientOf returns a client with a copy of a member's current files.
func (c *testCluster) clientOf(name string) *tls.Config {
	read := func(file string) []byte {
		return must.Have(os.ReadFile(filepath.Join(c.member(name).DataDir, "..", "pki", file)))(c.t)
	}
	return must.Have(pki.ParseClientTLS(read("ca.crt"), read("client.crt"), read("client.key")))(c.t)
}

// admitting counts the members that answer a client on a new connection.
func (c *testCluster) admitting(certificateOf, rootsOf *tls.Config) (count int) {
	client := certificateOf.Clone()
	client.RootCAs = rootsOf.RootCAs
	c.eventually("each member answers or refuses", func() bool {
		members := etcd.NewClient(client)
		defer members.Close()
		count = 0
		for _, status := range members.Observe(c.deadline(), c.Runtime.Endpoints(c.key)) {
			if status.Error == "" {
				count++
			} else if !status.Rejected() {
				return false
			}
		}
		return true
	})
	return count
}

func TestTwoCommitsReplaceTheCA(t *testing.T) {
	c := newEnv(t).running(planned(3, v36))
	defer c.killAtEachStep(false)()
	first, previous := c.get().Status.CA.ID, c.clientOf("main-1")

	oldClients := rehearsal.NewWriter(previous, func() []string { return c.Runtime.Endpoints(c.key) }).Start(writeInterval)
	c.edit(func(s *spec) { s.Certificates.CAIssuedAfter = time.Now().UTC().Format(time.RFC3339) })
	plan := c.awaitReady()
	writes, current := oldClients(t.Context()), c.clientOf("main-1")
	c.expectSteps("Restart Restart Restart RotateCA")
	expect(t, "the previous CA's client has lost writes, or cannot read them", writes.Lost > 0 || !writes.ReadBack, false)
	expect(t, "the previous CA", plan.Status.CA.Previous, first)
	expect(t, "the warning", strings.Contains(strings.Join(plan.Status.Warnings, " "), "trustPreviousCA: false cuts off"), true)
	expect(t, "members that admit the old files", c.admitting(previous, previous), 3)
	expect(t, "members that admit the new files", c.admitting(current, current), 3)

	// A proof fails for a member that has started with other CAs.
	dir := rotation.Dir{Path: filepath.Join(c.member("main-1").DataDir, "..", "pki"), Serving: "member"}
	proof := dir.ProofOf(c.member("main-1").ClientURL, "client", "", "")
	c.eventually("the proof passes", func() bool { return proof.Check(t.Context()) == nil })
	proof.Trust = proof.Trust.Alone()
	c.eventually("the proof names the CAs", func() bool {
		err := proof.Check(t.Context())
		return err != nil && strings.Contains(err.Error(), "other CAs")
	})

	c.edit(func(s *spec) { s.Certificates.TrustPreviousCA = new(false) })
	plan = c.awaitReady()
	c.expectSteps("RotateCA Restart Restart Restart")
	expect(t, "the CAs", *plan.Status.CA, v1.CAStatus{CA: plan.Status.CA.CA})
	expect(t, "members that admit the previous CA's certificate", c.admitting(previous, current), 0)
	expect(t, "members for which the previous CA vouches", c.admitting(current, previous), 0)
	expect(t, "members that admit the new files", c.admitting(current, current), 3)

	c.edit(toMembers(4))
	c.awaitReady()
	c.expectSteps("AddLearner Promote")
}

package members

import (
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

func discard(stream io.Reader) error {
	_, err := io.Copy(io.Discard, stream)
	return err
}

func TestAuthenticationNamesTheUserThatNeedsRoot(t *testing.T) {
	onEach(t, []string{statusNeedsRoot, v35, v36, v37}, func(t *testing.T, version string) {
		c := newCluster(t).bootstrap(version, 1)
		m, root, ctx := c.members[0], c.root(c.members[0]), c.context()
		must.Have(root.RoleAdd(ctx, "root"))(t)
		must.Have(root.UserAddWithOptions(ctx, "root", "", &clientv3.UserAddOptions{NoPassword: true}))(t)
		must.Have(root.UserGrantRole(ctx, "root", "root"))(t)
		must.Have(root.AuthEnable(ctx))(t)

		expectRejection := func(cause string) {
			t.Helper()
			want := []string{`rejects the user "controller" (` + cause + ")", "the role root"}
			mentions(t, "a comparison", c.etcd.Hashes(ctx, cluster.Hashing{ClientURLs: c.clientURLs()}).Error, `"controller"`, want[1])
			answer := c.await(m, "answers or refuses", func(a cluster.EndpointStatus) bool { return a.HasQuorum || a.Rejected() })
			if mentions(t, "a probe", answer.AuthError, want...); answer.Rejected() != (version == statusNeedsRoot) {
				t.Errorf("the answer is %+v", answer)
			}
			mentions(t, "a snapshot", c.etcd.Snapshot(ctx, m.clientURL, discard), want...)
			mentions(t, "a change", c.etcd.Do(ctx, cluster.Call{Action: v1.ActionAddLearner, Via: m.clientURL, PeerURL: c.freeURL("http")}), want...)
		}
		c.await(m, "shows the refusal before any call needs root", func(a cluster.EndpointStatus) bool { return a.AuthError != "" })
		expectRejection("user name not found")

		must.Have(root.RoleAdd(ctx, "writer"))(t)
		must.Have(root.RoleGrantPermission(ctx, "writer", "\x00", "\x00", clientv3.PermissionType(clientv3.PermReadWrite)))(t)
		must.Have(root.UserAddWithOptions(ctx, "controller", "", &clientv3.UserAddOptions{NoPassword: true}))(t)
		must.Have(root.UserGrantRole(ctx, "controller", "writer"))(t)
		c.etcd = c.client(c.credentials("controller"))
		expectRejection("permission denied")

		must.Have(root.UserGrantRole(ctx, "controller", "root"))(t)
		c.await(m, "takes a user that has root", func(a cluster.EndpointStatus) bool { return a.HasQuorum && a.AuthError == "" })
		must.Check(t, c.etcd.Snapshot(ctx, m.clientURL, discard))

		nameless := c.client(c.credentials("")).Probe(ctx, m.clientURL)
		mentions(t, "a certificate with no name", nameless.AuthError, "common name", "the role root")
	})
}

// The message must not vary, although gRPC may either read etcd's TLS alert or first fail to write.
func TestRejectedCertificateIsNamedAtEveryProbe(t *testing.T) {
	onEach(t, []string{v35, v37}, func(t *testing.T, version string) {
		c := newCluster(t).bootstrap(version, 1)
		stranger := must.Have(pki.NewAuthority("other-ca"))(t)
		untrusting := must.Have(stranger.ClientTLS(must.Have(stranger.Issue("controller", nil))(t)))(t)
		refused, late := untrusting.Clone(), c.credentials("controller")
		refused.RootCAs, late.Time = late.RootCAs, func() time.Time { return time.Now().AddDate(30, 0, 0) }

		for want, credentials := range map[string]*tls.Config{
			`it rejects the client certificate "controller" of the CA "other-ca": unknown certificate authority`: refused,
			`its certificate "server" of the CA "etcd-ca" is not trusted: certificate signed by unknown`:         untrusting,
			`its certificate "server" of the CA "etcd-ca" is not trusted: "server" is valid only from`:           late,
		} {
			client, answers := c.client(credentials), map[string]int{}
			for range 100 {
				answer := client.Probe(t.Context(), c.members[0].clientURL)
				if answers[answer.Error]++; !answer.Rejected() || !strings.Contains(answer.Error, want) {
					t.Fatalf("got %v, want %s", answers, want)
				}
			}
			if len(answers) > 1 {
				t.Errorf("the words vary: %v", answers)
			}
		}
	})
}

func TestMemberThatIsDownIsNotReportedAsRejecting(t *testing.T) {
	c := newCluster(t).bootstrap(v36, 1)
	m := c.members[0]
	for i := range 30 {
		must.Have(c.root(m).Put(c.context(), string(rune('a'+i)), strings.Repeat("v", 1<<20)))(t)
	}
	err := c.etcd.Snapshot(c.context(), m.clientURL, func(stream io.Reader) error {
		m.process.Stop(0)
		_ = discard(stream) // Snapshot must not rely on its caller for the error
		return nil
	})
	mentions(t, "a snapshot", err, "the member broke off its snapshot (", "connection")

	if answer := c.probe(m); answer.Error != "does not answer (connection refused)" || answer.Rejected() {
		t.Errorf("the answer is %+v", answer)
	}
}

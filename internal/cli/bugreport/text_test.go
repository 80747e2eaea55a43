package bugreport

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

func knowing(names ...string) *chooser {
	c := newChooser()
	for _, name := range names {
		c.text("name", name)
	}
	return c
}

func TestOrdinaryMessagesStayWhole(t *testing.T) {
	c := knowing("cp1", "default", "store", "/var/lib/etcdplan", "registry.example.com/etcd:3.7.4-0", "8e9e05c52164694d")
	for _, text := range []string{
		"cp1 does not answer: dial tcp 192.0.2.1:2379: connect: connection refused",
		"rpc error: code = DeadlineExceeded desc = context deadline exceeded",
		"etcdserver: mvcc: database space exceeded",
		"tls: failed to verify certificate: x509: certificate has expired or is not yet valid: current time 2030-01-01T00:00:00Z",
		"8e9e05c52164694d became leader at term 7",
		"default/store took 1m30.5s, and holds 1.5 GiB (80%) on 3.6.17; set spec.upgrade.version, or --quota-backend-bytes=8589934592",
		"saved cp1:/var/lib/etcdplan/snapshots/a.db to s3://backups/etcd/1, through https://[2001:db8::1]:2379/health",
		`Back-off pulling image "registry.example.com/etcd:3.7.4-0"`,
		"0/3 nodes are available: 3 node(s) had untolerated taint",
		"open /var/lib/etcdplan/journal.json: no space left on device",
	} {
		must.Equal(t, c.judge(text), text)
	}
}

func TestNoKindOfSecretIsAWord(t *testing.T) {
	for _, secret := range []string{
		"hunter2", "swordfish", "my-secret-password", "SecretPasswordValue", "cluster_token_key", "4111111111111111", "0123456789abcdef",
		"abcdef.0123456789abcdef", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln", "c2VjcmV0IHZhbHVl", "пароль", "jane@example.com",
		"/registry/secrets/default/store", "/default/store", "default/store/key", "fe80::1%swordfish", "/var/lib/etcd/../../../swordfish",
	} {
		for _, form := range []string{"_", "cannot read _.", `key:"_"`, "name=_", "[_]", "--_", "https://example.com/_", "https://example.com?a=_", "https://u:_@example.com"} {
			got := knowing("default", "store", "/var/lib/etcd").judge(strings.Replace(form, "_", secret, 1))
			if strings.Contains(got, secret) || !strings.Contains(got, "***") {
				t.Errorf("%s in %s gives %s", secret, form, got)
			}
		}
	}
}

func TestAWithheldValueIsHiddenInMessagesToo(t *testing.T) {
	c := knowing("etcd-cluster-1")
	c.variable("PIN", "483920")
	c.flag("initial-cluster-token", "etcd-cluster")
	must.Equal(t, c.judge("etcd-cluster-1 rejects 483920 at revision 483921"), "etcd-cluster-1 rejects *** at revision 483921")
}

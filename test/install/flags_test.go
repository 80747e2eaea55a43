package install

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/must"
)

// unrelatedToTrust lists the flags that sound as if they set trust, but neither accept nor reject a certificate or a
// token's signer.
var unrelatedToTrust = []string{
	"auth-token-ttl", "bcrypt-cost", "cipher-suites", "tls-min-version", "tls-max-version", "listen-metrics-urls",
	// These apply only to browsers, without TLS, and with auto-tls.
	"cors", "host-whitelist", "self-signed-cert-validity",
	// A peer's certificate is still verified. A takeover through a NAT needs it.
	"peer-skip-client-san-verification",
}

// TestEveryFlagThatSetsTrustIsRejected fails if a version of etcd adds such a flag, and a plan may set it.
func TestEveryFlagThatSetsTrustIsRejected(t *testing.T) {
	aboutTrust := regexp.MustCompile(`(?i)cert|\bCA\b|crl|tls|auth|trust|allow(ed)? (CN|host)|whitelist|\bcors\b|\bsan\b|password|cipher|key file`)
	for _, version := range etcdVersions {
		stdout, stderr, err := child.Output(t.Context(), exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t), "--help"))
		must.Check(t, err)
		refused := 0
		for _, entry := range regexp.MustCompile(`(?m)^\s+--([a-z0-9-]+).*\n.*`).FindAllStringSubmatch(string(stdout)+string(stderr), -1) {
			if !aboutTrust.MatchString(entry[0]) || slices.Contains(unrelatedToTrust, strings.TrimPrefix(entry[1], "experimental-")) {
				continue
			}
			_, problems := etcdflags.Parse(map[string]apiextensionsv1.JSON{entry[1]: {Raw: []byte(`"1"`)}})
			if refused++; len(problems) == 0 {
				t.Errorf("etcd %s: a plan may set%s", version, entry[0])
			}
		}
		if refused < 15 {
			t.Errorf("etcd %s: its help has only %d such flags", version, refused)
		}
	}
}

package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/usage"
)

// EtcdManifest returns the path of the manifest of the node's member.
func (o *Options) EtcdManifest() string { return filepath.Join(o.ManifestsDir, etcdFile) }

// Usage measures the database of the node's member, with kubeadm's client certificate. It needs no API server. If
// the request has no client URL, the URL comes from the member's manifest.
func Usage(ctx context.Context, host Options, request etcd.UsageRequest) (usage.Report, error) {
	var quota int64
	// Another tool's member has a manifest of another name, and is reached by the request's URL.
	if content, err := os.ReadFile(host.EtcdManifest()); err == nil {
		program, err := manifest.ParseProgram(content, manifest.Etcd)
		if err != nil {
			return usage.Report{}, fmt.Errorf("%s: %w", host.EtcdManifest(), err)
		}
		quota = etcdflags.LimitedQuota(program.Flags)
		request.ClientURL = cmp.Or(request.ClientURL, program.FirstURL("advertise-client-urls"), manifest.DefaultURL(host.Address, manifest.ClientPort))
	} else if request.ClientURL == "" {
		return usage.Report{}, err
	}

	inPKI := func(file string) string { return filepath.Join(host.PKIDir, file) }
	credentials, err := pki.LoadClientTLS(inPKI("ca.crt"), inPKI("healthcheck-client.crt"), inPKI("healthcheck-client.key"))
	if err != nil {
		return usage.Report{}, err
	}
	report, err := etcd.NewClient(credentials).Usage(ctx, request)
	if err != nil {
		return report, fmt.Errorf("reading etcd at %s: %w", request.ClientURL, err)
	}
	report.Quota = cmp.Or(report.Quota, quota)
	return report, nil
}

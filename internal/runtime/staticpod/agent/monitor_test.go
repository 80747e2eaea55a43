package agent

import (
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

func TestTheMemberIsMeasuredWithNoAPIServer(t *testing.T) {
	const quota = 1 << 20
	h := newHost(t)
	listener := func() []url.URL {
		return []url.URL{{Scheme: "http", Host: strings.TrimPrefix(h.unusedURL(), "https://")}}
	}
	config := embed.NewConfig()
	config.Dir, config.QuotaBackendBytes, config.UnsafeNoFsync, config.StrictReconfigCheck = t.TempDir(), quota, true, false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.ListenClientUrls, config.ListenPeerUrls, config.ListenMetricsUrls = listener(), listener(), listener()
	config.AdvertiseClientUrls, config.AdvertisePeerUrls = config.ListenClientUrls, config.ListenPeerUrls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	h.write(h.manifestPath(etcdFile), strings.Replace(h.original, h.journal.Member.Peer.ClientURL, config.ListenClientUrls[0].String()+
		"\n    - --quota-backend-bytes=1048576\n    - --listen-metrics-urls="+config.ListenMetricsUrls[0].String(), 1))

	plain := etcd.NewClient(nil)
	defer plain.Close()
	await := func(what string, fits func(metrics.Member) bool) {
		t.Helper()
		for end := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
			if got := h.measure(t.Context(), plain); fits(got) {
				return
			} else if time.Now().After(end) {
				t.Fatalf("%s: got %+v", what, got)
			}
		}
	}
	expect(t, "before etcd starts", h.measure(t.Context(), plain), metrics.Member{Exists: true, QuotaBytes: quota})

	server, err := embed.StartEtcd(config)
	h.must(err)
	defer server.Close()
	<-server.Server.ReadyNotify()
	writer := v3client.New(server.Server)
	defer func() { _ = writer.Close() }()
	await("at rest", func(m metrics.Member) bool { return m.Up && m.Healthy && m.DatabaseBytes > 0 && len(m.Alarms) == 0 })

	h.must(os.Rename(h.pkiPath("ca.crt"), h.pkiPath("away")))
	await("with no credentials", func(m metrics.Member) bool { return m.Healthy && m.DatabaseBytes == 0 })
	// With no credentials, only the metrics listener on loopback is left.
	var disk diskReading
	stranger := newAgent(h.Options, nil)
	if m := disk.addTo(t.Context(), metrics.Member{Up: true}, stranger, plain); m.Commits.Count == 0 || m.Commits.Sum <= 0 || len(m.LogSyncs.Buckets) < 10 {
		t.Errorf("the disk's latency is %+v", m)
	}
	expect(t, "the latency of a member that is down", disk.addTo(t.Context(), metrics.Member{}, stranger, plain), metrics.Member{})
	h.must(os.Rename(h.pkiPath("away"), h.pkiPath("ca.crt")))

	for err == nil {
		_, err = writer.Put(t.Context(), "key", strings.Repeat("x", quota/16))
	}
	await("under NOSPACE", func(m metrics.Member) bool { return m.Healthy && strings.Join(m.Alarms, "") == "NOSPACE" })

	_, err = writer.MemberAdd(t.Context(), []string{listener()[0].String()})
	h.must(err)
	await("without a quorum", func(m metrics.Member) bool { return m.Up && !m.Healthy && m.DatabaseBytes > 0 && len(m.Alarms) > 0 })
}

func TestAMemberIsMissedUntilItsDataHasGoneToo(t *testing.T) {
	h := newHost(t)
	h.must(os.Remove(h.manifestPath(etcdFile)))
	expect(t, "with no manifest", h.measure(t.Context(), nil), metrics.Member{Exists: true})
	h.must(os.RemoveAll(h.DataDir))
	expect(t, "with no data", h.measure(t.Context(), nil), metrics.Member{})
}

package agent

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/cure"
	"github.com/etcdplan/etcdplan/test/must"
)

func (h *host) call(request cure.Request) cure.Agent {
	h.t.Helper()
	described, err := h.holdAndDescribe(h.t.Context(), request)
	h.must(err)
	return described
}

// startEtcd runs a real etcd as the host's member, until stop is called.
func (h *host) startEtcd() (stop func()) {
	listener := func() []url.URL {
		return []url.URL{{Scheme: "http", Host: strings.TrimPrefix(h.unusedURL(), "https://")}}
	}
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.ZapLoggerBuilder = h.DataDir, true, embed.NewZapLoggerBuilder(zap.NewNop())
	config.ListenClientUrls, config.ListenPeerUrls = listener(), listener()
	config.AdvertiseClientUrls, config.AdvertisePeerUrls = config.ListenClientUrls, config.ListenPeerUrls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	h.original = strings.Replace(h.original, h.journal.Member.Peer.ClientURL, config.ListenClientUrls[0].String(), 1)
	h.write(h.manifestPath(etcdFile), h.original)
	h.write(filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_old", "etcd", "0.log"), "")
	server, err := embed.StartEtcd(config)
	h.must(err)
	stop = sync.OnceFunc(server.Close)
	h.t.Cleanup(stop)
	<-server.Server.ReadyNotify()
	h.learnMember()
	return stop
}

func (h *host) orderQuota(quota int64) cure.Request {
	known := h.journal.Member
	return cure.Request{Holder: "one", Order: &cure.Order{ID: "first", ClusterID: known.ClusterID, MemberID: known.Peer.ID, Quota: quota}}
}

func TestAQuotaThatDoesNotComeBackIsRolledBack(t *testing.T) {
	h := newHost(t)
	stop := h.startEtcd()
	order := h.orderQuota(4 << 30)
	h.call(order)
	// The standby has no API server, and carries the order out all the same.
	standby := newAgent(h.Options, nil)
	defer standby.close()
	h.must(standby.standIn(t.Context()))
	expect(t, "just after etcd's start", h.manifest(etcdFile), h.original)
	h.must(os.Chtimes(filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_old", "etcd"), time.Time{}, time.Now().Add(-time.Hour)))
	h.must(standby.standIn(t.Context()))
	expectText(t, h.manifest(etcdFile), "--quota-backend-bytes=4294967296", "--snapshot-count=10000 # tuned", "--initial-cluster-state=existing")
	described := h.call(order)
	expect(t, "in mid-step", []any{described.Busy, described.Restarting, described.Answer}, []any{true, true, cure.Answer{ID: "first"}})

	stop()
	h.must(os.RemoveAll(filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_old")))
	h.boot(h.Options)
	for range 3 {
		h.waitOut()
	}
	expect(t, "the manifest", h.manifest(etcdFile), h.original)
	status, described := h.waitOut(), h.call(order)
	expectText(t, described.Answer.Failure, "has put the old manifest back")
	expect(t, "the report", []any{described.Busy, status.RaisedQuota, status.Sequence, status.Outcome}, []any{false, int64(0), int64(0), v1.Outcome("")})
}

func TestAnOrderThatDoesNotFitIsRefused(t *testing.T) {
	h := newHost(t)
	h.startEtcd()
	for says, change := range map[string]func(*cure.Order){
		"already has a larger quota": func(o *cure.Order) { o.Quota = 1 << 30 },
		"does not run here":          func(o *cure.Order) { o.ClusterID = "other" },
		"0 of the other voting members answered": func(o *cure.Order) {
			o.Peers, o.RequiredVoters = []v1.Peer{{ID: "b2", ClientURL: h.unusedURL()}}, 1
		},
		"no plan manages": func(*cure.Order) {},
	} {
		request := h.orderQuota(4 << 30)
		request.Order.ID = says
		change(request.Order)
		h.call(request)
		h.report(v1.EtcdMemberSpec{Released: says == "no plan manages"})
		answer := h.call(request).Answer
		expect(t, "refused", answer.Refused, true)
		expectText(t, answer.Failure, says)
		expect(t, "the manifest", h.manifest(etcdFile), h.original)
	}
}

func TestAHoldKeepsOtherRestartsOff(t *testing.T) {
	h := newHost(t)
	h.call(cure.Request{Holder: "one"})
	other := h.orderQuota(4 << 30)
	other.Holder = "two"
	expect(t, "the holder", h.call(other).HeldBy, "one")
	expect(t, "after another's release", h.call(cure.Request{Holder: "two", Release: true}).HeldBy, "one")

	h.beginRestart(config("3.6.5", "snapshot-count=5"))
	expect(t, "while it is held", []any{h.manifest(etcdFile), h.journal.Sequence, h.journal.Space.Answer}, []any{h.original, int64(0), cure.Answer{}})

	h.must(writeJSON(h.holdPath(), hold{Holder: "one", At: time.Now().Add(-cure.HoldLasts)}))
	h.restart(config("3.6.5", "snapshot-count=5"))
	expect(t, "a later holder sees the step", h.call(cure.Request{Holder: "two"}).Busy, true)
}

func TestTheAgentRemembersThePolicyAndTheRaisedQuota(t *testing.T) {
	h := newHost(t)
	h.write(h.manifestPath(etcdFile), strings.Replace(h.original, "--snapshot-count=10000", "--quota-backend-bytes=4294967296\n    - --auto-compaction-retention=0s", 1))
	h.journal.Space.RaisingQuota = 4 << 30
	h.report(v1.EtcdMemberSpec{NoCure: true, CommittedQuota: 3 << 30})
	h.boot(h.Options)
	expect(t, "with no API server", h.tick(t.Context(), nil).RaisedQuota, 4<<30)
	described := h.call(cure.Request{})
	expect(t, "the description", []any{described.NoCure, described.KeepsHistory, described.Quota}, []any{true, true, int64(4 << 30)})
	expect(t, "once it is committed", h.report(v1.EtcdMemberSpec{CommittedQuota: 4 << 30}).RaisedQuota, 0)
}

func TestATickCuresNoSpaceUnlessTheNodeIsReleased(t *testing.T) {
	h := newHost(t)
	h.startEtcd()
	member := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{h.journal.Member.Peer.ClientURL}, Logger: zap.NewNop()}))(t)
	defer func() { _ = member.Close() }()
	must.Have(pb.NewMaintenanceClient(member.ActiveConnection()).Alarm(t.Context(), &pb.AlarmRequest{
		Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_NOSPACE,
	}))(t)
	h.report(v1.EtcdMemberSpec{Released: true})
	expect(t, "a released node has a driver", h.curing != nil, false)

	h.reportUntil(v1.EtcdMemberSpec{}, func(v1.EtcdMemberStatus) bool { return h.curing != nil })
	select {
	case <-h.curing.done:
	case <-time.After(time.Minute):
		t.Fatalf("the cure has not ended: %+v", h.cureState())
	}
	expectText(t, h.report(v1.EtcdMemberSpec{}).Cure.Summary, "it disarmed the alarm", "of its quota of 2 GiB")
	must.Have(member.Put(t.Context(), "key", "value"))(t)
}

func TestKubeadmsProbeKillsAfterTwoMinutes(t *testing.T) {
	expect(t, "kubeadm's probe", killedAfter(&corev1.Probe{PeriodSeconds: 10, TimeoutSeconds: 15, FailureThreshold: 8}), 2*time.Minute)
	expect(t, "the defaults", killedAfter(&corev1.Probe{}), 21*time.Second)
}

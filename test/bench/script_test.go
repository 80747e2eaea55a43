package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/test/must"
)

// script is the baseline for a plan. It takes the steps that a plan would take, and waits only for etcd to accept each
// step and for each member to answer. It checks nothing, and takes no snapshot.
type script struct {
	b           *testing.B
	dir         string
	credentials *tls.Config
	etcd        *etcd.Client
	version     string

	members   []*member
	made      int
	published atomic.Pointer[[]string]
}

type member struct {
	name, id, clientURL, peerURL string
	process                      *child.Process
}

// newScript bootstraps a cluster of one member.
func newScript(b *testing.B) *script {
	s := &script{b: b, dir: must.Have(os.MkdirTemp("", "etcdplan-script-"))(b), version: from}
	authority := must.Have(pki.NewAuthority("bench"))(b)
	pair := must.Have(authority.Issue("member", []string{"127.0.0.1"}))(b)
	must.Check(b, pair.Write(s.dir, "member"))
	must.Check(b, os.WriteFile(filepath.Join(s.dir, "ca.crt"), authority.CertPEM(), 0o600))
	s.credentials = must.Have(authority.ClientTLS(pair))(b)
	s.etcd = etcd.NewClient(s.credentials)

	s.members = []*member{s.newMember()}
	s.start(s.members[0], "new")
	s.members[0].id = s.await(s.members[0], serves).MemberID
	s.publish()
	return s
}

func (s *script) close() {
	s.etcd.Close()
	for _, m := range s.members {
		m.process.Stop(0)
	}
	must.Check(s.b, os.RemoveAll(s.dir))
}

func (s *script) newMember() *member {
	s.made++
	return &member{
		name: fmt.Sprint("m", s.made), clientURL: fmt.Sprint("https://127.0.0.1:", 19790+s.made), peerURL: fmt.Sprint("https://127.0.0.1:", 19800+s.made),
	}
}

func (s *script) endpoints() []string { return *s.published.Load() }

func (s *script) publish() {
	var urls []string
	for _, m := range s.members {
		urls = append(urls, m.clientURL)
	}
	s.published.Store(&urls)
}

func (s *script) start(m *member, state string) {
	var peers []string
	for _, peer := range s.members {
		peers = append(peers, peer.name+"="+peer.peerURL)
	}
	cmd := exec.Command(must.Have(etcdbin.Open())(s.b).Path(s.version), "--name="+m.name,
		"--initial-cluster="+strings.Join(peers, ","), "--initial-cluster-state="+state,
		"--listen-peer-urls="+m.peerURL, "--initial-advertise-peer-urls="+m.peerURL,
		"--listen-client-urls="+m.clientURL, "--advertise-client-urls="+m.clientURL,
		"--cert-file=member.crt", "--key-file=member.key", "--trusted-ca-file=ca.crt", "--client-cert-auth",
		"--peer-cert-file=member.crt", "--peer-key-file=member.key", "--peer-trusted-ca-file=ca.crt", "--peer-client-cert-auth")
	log := must.Have(os.Create(s.logPath(m)))(s.b)
	defer func() { _ = log.Close() }() // etcd has its own descriptor
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	m.process = must.Have(child.Start(cmd))(s.b)
}

func serves(a cluster.EndpointStatus) bool { return a.HasQuorum || a.Learner }

func (s *script) until(what string, done func() bool) {
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.b.Fatalf("the script gave up on %s", what)
		}
	}
}

func (s *script) await(m *member, fits func(cluster.EndpointStatus) bool) (answer cluster.EndpointStatus) {
	s.until(m.name, func() bool { answer = s.etcd.Probe(s.b.Context(), m.clientURL); return fits(answer) })
	return answer
}

func isQuorate(a cluster.EndpointStatus) bool { return a.HasQuorum }

func (s *script) roles() (leader *member, followers []*member) {
	id := s.await(s.members[0], isQuorate).Leader
	for _, m := range s.members {
		if m.id == id {
			leader = m
		} else {
			followers = append(followers, m)
		}
	}
	return leader, followers
}

func (s *script) call(via *member, call cluster.Call) {
	call.Via = via.clientURL
	s.until(string(call.Action), func() bool { return s.etcd.Do(s.b.Context(), call) == nil })
}

func (s *script) upgrade() {
	leader, followers := s.roles()
	s.version = to
	for _, m := range append(followers, leader) {
		if m == leader {
			s.call(leader, cluster.Call{Action: v1.ActionMoveLeader, MemberID: followers[0].id})
		}
		m.process.Stop(time.Minute)
		s.start(m, "existing")
		s.await(m, serves)
	}
	s.await(followers[0], func(a cluster.EndpointStatus) bool { return a.ClusterVersion.Minor == version.Of(to).Minor })
}

func (s *script) add() {
	leader, _ := s.roles()
	joiner := s.newMember()
	s.call(leader, cluster.Call{Action: v1.ActionAddLearner, PeerURL: joiner.peerURL})
	// A new member exits if the peer that it contacts does not list it yet.
	for _, m := range s.members {
		s.await(m, func(a cluster.EndpointStatus) bool { return len(a.Members) > len(s.members) })
	}
	s.members = append(s.members, joiner)
	s.start(joiner, "existing")
	s.endStall(joiner)
	joiner.id = s.await(joiner, serves).MemberID
	s.call(leader, cluster.Call{Action: v1.ActionPromote, MemberID: joiner.id})
	s.await(joiner, isQuorate)
	s.publish()
}

// endStall restarts a learner that has stalled, by the same rule as the process runner.
func (s *script) endStall(joiner *member) {
	s.until(joiner.name, func() bool {
		if !logs.HasCaughtUp(s.logPath(joiner), 0) {
			// If the log is short, the learner catches up without a snapshot.
			ctx, cancel := context.WithTimeout(s.b.Context(), 30*time.Millisecond)
			defer cancel()
			return serves(s.etcd.Probe(ctx, joiner.clientURL))
		}
		if runner.Stalls(s.b.Context(), s.etcd, joiner.clientURL) {
			joiner.process.Stop(time.Minute)
			s.start(joiner, "existing")
		}
		return true
	})
}

func (s *script) logPath(m *member) string { return filepath.Join(s.dir, m.name+".log") }

// remove removes the oldest follower.
func (s *script) remove() {
	leader, followers := s.roles()
	s.members = slices.DeleteFunc(s.members, func(m *member) bool { return m == followers[0] })
	s.publish()
	s.call(leader, cluster.Call{Action: v1.ActionRemoveMember, MemberID: followers[0].id})
	followers[0].process.Stop(time.Minute)
}

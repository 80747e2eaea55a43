package bench

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/child"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcdbin"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/rehearsal"
	"github.com/etcdplan/etcdplan/internal/version"
)

// script is the floor: it restarts the followers, moves the leader and restarts that, and
// waits only for each member to answer. It checks nothing and takes no snapshot.
func script(b *testing.B, binaries *etcdbin.Store) (time.Duration, rehearsal.Writes) {
	dir := b.TempDir()
	credentials := issue(b, dir)
	members := etcd.NewClient(credentials)
	defer members.Close()

	var clientURLs, peers []string
	for i := range 3 {
		clientURLs = append(clientURLs, fmt.Sprintf("https://127.0.0.1:%d", 19790+i))
		peers = append(peers, fmt.Sprintf("m%d=https://127.0.0.1:%d", i, 19800+i))
	}
	processes := make([]*child.Process, len(peers))
	start := func(i int, etcdVersion string) {
		name, peerURL, _ := strings.Cut(peers[i], "=")
		cmd := exec.Command(binaries.Path(etcdVersion), "--name="+name, "--initial-cluster="+strings.Join(peers, ","),
			"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL,
			"--listen-client-urls="+clientURLs[i], "--advertise-client-urls="+clientURLs[i],
			"--cert-file=member.crt", "--key-file=member.key", "--trusted-ca-file=ca.crt", "--client-cert-auth",
			"--peer-cert-file=member.crt", "--peer-key-file=member.key", "--peer-trusted-ca-file=ca.crt", "--peer-client-cert-auth")
		cmd.Dir = dir
		var err error
		processes[i], err = child.Start(cmd)
		check(b, err)
	}
	await := func(i int, clusterVersion string) planner.Answer {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if answer := members.Ask(b.Context(), clientURLs[i]); answer.Quorate && answer.ClusterVersion.Minor >= version.Of(clusterVersion).Minor {
				return answer
			}
		}
		b.Fatalf("member %d did not answer", i)
		return planner.Answer{}
	}

	for i := range peers {
		start(i, from)
		defer func() { processes[i].Stop(0) }()
	}
	answers := []planner.Answer{await(0, from), await(1, from), await(2, from)}
	leader := slices.IndexFunc(answers, func(a planner.Answer) bool { return a.MemberID == answers[2].Leader })
	heir := (leader + 1) % 3

	finish := rehearsal.NewWriter(credentials, func() []string { return clientURLs }).Start(rehearsal.WriteInterval)
	started := time.Now()
	for _, i := range []int{heir, (leader + 2) % 3, leader} {
		if i == leader {
			check(b, members.Do(b.Context(), planner.Call{Action: v1.ActionMoveLeader, Via: clientURLs[leader], MemberID: answers[heir].MemberID}))
		}
		processes[i].Stop(time.Minute)
		start(i, to)
		await(i, from)
	}
	await(heir, to)
	return time.Since(started), finish(b.Context())
}

func issue(b *testing.B, dir string) *tls.Config {
	authority, err := pki.NewAuthority("bench")
	check(b, err)
	pair, err := authority.Issue("member", []string{"127.0.0.1"})
	check(b, err)
	check(b, pair.Write(dir, "member"))
	check(b, os.WriteFile(filepath.Join(dir, "ca.crt"), authority.CertPEM(), 0o600))
	config, err := authority.ClientTLS(pair)
	check(b, err)
	return config
}

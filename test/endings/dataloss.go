package endings

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/must"
)

// DataLoss holds the logs of a voting member that is started again after its data was deleted.
// Both starts use --initial-cluster-state=existing.
type DataLoss struct {
	// WithPeers is from a start whose --initial-cluster lists every member, as after `kubeadm join`.
	WithPeers string
	// Alone is from a start whose --initial-cluster lists only the member itself, as in a pod.
	Alone string
}

// LoseData runs three members of a version of etcd, and deletes the data of a follower.
func LoseData(t *testing.T, version string) DataLoss {
	const leader, follower = 0, 2
	binary, dir := binaryOf(t, version), t.TempDir()
	var clientURLs, peerURLs, peers []string
	for i := range 3 {
		clientURLs, peerURLs = append(clientURLs, unusedURL(t)), append(peerURLs, unusedURL(t))
		peers = append(peers, fmt.Sprintf("m%d=%s", i, peerURLs[i]))
	}
	command := func(i int, state string, peers []string) *exec.Cmd {
		// A follower that waits for a busy disk answers no heartbeat, and the leader would step down.
		cmd := exec.Command(binary, fmt.Sprintf("--name=m%d", i), fmt.Sprintf("--data-dir=m%d", i), "--unsafe-no-fsync",
			"--listen-client-urls="+clientURLs[i], "--advertise-client-urls="+clientURLs[i],
			"--listen-peer-urls="+peerURLs[i], "--initial-advertise-peer-urls="+peerURLs[i],
			"--initial-cluster="+strings.Join(peers, ","), "--initial-cluster-state="+state)
		if i != leader {
			// Leadership must not move, because a new leader does not know which entries the follower had.
			cmd.Args = append(cmd.Args, "--election-timeout=50000", "--initial-election-tick-advance=false")
		}
		cmd.Dir, cmd.Env = dir, []string{}
		return cmd
	}

	var stop []func()
	for i := range peers {
		member := must.Have(child.Start(command(i, "new", peers)))(t)
		defer member.Stop(0)
		stop = append(stop, func() { member.Stop(0) })
	}
	fill(t, clientURLs[follower])
	stop[follower]()

	startEmpty := func(peers []string) string {
		must.Check(t, os.RemoveAll(filepath.Join(dir, fmt.Sprintf("m%d", follower))))
		return logOfFailure(t, "lost data on etcd "+version, command(follower, "existing", peers))
	}
	return DataLoss{WithPeers: startEmpty(peers), Alone: startEmpty(peers[follower:])}
}

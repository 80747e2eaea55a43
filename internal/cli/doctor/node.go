package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
)

// restartTakes is how long a member may be down in a restart by its agent, before that counts as a problem.
const restartTakes = 2 * time.Minute

const checkKubelet = "check the kubelet with `systemctl status kubelet` and `journalctl -u kubelet`"

// checkNodes judges each control-plane node's own member.
func (j *judge) checkNodes() {
	var healthy []string
	for _, n := range j.Nodes {
		if j.checkHold(n) {
			continue
		}
		j.checkDoubts(n)
		if j.checkManifest(n); n.Healthy {
			healthy = append(healthy, n.Name)
		}
		j.checkMember(n)
	}
	for _, m := range j.Members {
		switch {
		case m.Plan != "":
		case m.Vitals.Error == "" && m.Healthy:
			healthy = append(healthy, m.Name)
		case m.Vitals.Error == "":
			j.add(Problem, Members, m.Name, "the member runs, but has no quorum", "run `etcdplan doctor` as root on that node")
		case !kube.IsReady(m.Pod):
			j.add(Problem, Members, m.Name, "the pod "+m.Pod.Name+" is not ready", "run `etcdplan doctor` as root on that node")
		}
	}
	if len(healthy) > 0 {
		j.pass(Members, "healthy on %s", list(slices.Sorted(slices.Values(healthy))))
	}
}

// checkHere speaks for this machine, if the checks of the cluster have left it out.
func (j *judge) checkHere() {
	n := j.Here
	if n == nil {
		return
	}
	message := "this node, " + n.Name + ", was not checked with the cluster"
	if j.Foreign {
		message = "this node, " + n.Name + ", is not part of the cluster that was checked"
	}
	fix := "to check this node, run " + shell(append([]string{"etcdplan", "doctor", "--local"}, n.RecoverFlags...)...)
	if hasMember(*n) && !n.Healthy {
		j.add(Problem, Nodes, "", message+", and its etcd is not healthy", fix)
	} else if j.Foreign {
		j.add(Skipped, Nodes, "", message, fix)
	}
}

// checkHold reports whether etcdplan itself keeps the node's etcd from running.
func (j *judge) checkHold(n inspection.Node) bool {
	const wait = "wait, and run this command again"
	tell := func(message, fix string) { j.add(Problem, Recovery, n.Name, message, fix) }
	switch hold := n.Hold; {
	case hold.Error != "":
		j.quote(Problem, Recovery, n.Name, hold.Error, "check the disk that holds that file")
	case hold.Locked && n.Healthy:
		return false
	case hold.Locked:
		tell("a recovery, a restore or a renewal of certificates is at work on the node", wait)
	case hold.Command != "":
		tell(fmt.Sprintf("`etcdplan %s` was interrupted on the node", hold.Command), fmt.Sprintf("run `etcdplan %s` there again, with the same arguments", hold.Command))
	case hold.Ordered:
		tell("the agent is carrying out spec.recovery", wait)
	case hold.Starting:
		tell("etcd and the API server are starting after a recovery", wait+". If they do not start, "+checkKubelet)
	case hold.AwaitsRestore:
		tell("the cluster "+hold.ReplacedBy+" has replaced this node's cluster, and waits for a restore on this node", "run the same `etcdplan restore` here as on the other nodes")
	case hold.ReplacedBy != "":
		tell("the cluster "+hold.ReplacedBy+" has replaced this node's cluster, so etcd and the API server are stopped",
			"wait, since the node joins that cluster by itself. If it does not, check that it reaches the ports 2379 and 9481 of the other nodes")
	case hold.Stopped:
		by := cmp.Or(hold.By, "another node")
		tell("a recovery on "+by+" has stopped etcd and the API server", "let that recovery finish. If it was interrupted, run its command on "+by+" again")
	case hold.Rejoining && !n.Healthy:
		j.add(Warning, Recovery, n.Name, "the node has given up its old cluster, and is not a member of the new cluster yet", "follow the plan with "+j.command("status", "--watch"))
	case isRestarting(n):
		j.add(Warning, Members, n.Name, "the agent has been restarting etcd since "+date(*hold.RestartBegan), wait)
	default:
		return false
	}
	return true
}

// isRestarting reports whether the member is down for a restart that shows no sign of failing.
func isRestarting(n inspection.Node) bool {
	began := n.Hold.RestartBegan
	return began != nil && !n.Healthy && n.At.Sub(*began) < restartTakes && (n.Process.LastExit == "" || logs.CauseOf(n.Process.LastExit) == logs.Signalled)
}

// hasMember reports whether the node runs a member, or should run one.
func hasMember(n inspection.Node) bool {
	return n.Manifest.File != "" || n.Manifest.Expected || n.Data.Present || answers(n)
}

func answers(n inspection.Node) bool { return n.Etcd != nil && n.Etcd.Error == "" }

func (j *judge) checkManifest(n inspection.Node) {
	found := n.Manifest
	for _, fault := range found.Faults {
		j.quote(Problem, Manifests, n.Name, fault, "correct that on the node. The kubelet then reads "+n.ManifestsDir+" again by itself")
	}
	switch {
	case len(found.Faults) > 0:
	case found.File != "":
		j.pass(Manifests, "etcdplan can manage each member's manifest")
	case !hasMember(n):
		j.pass(Members, "%s has no member", n.Name)
	case n.Data.Lost:
		// The member must stay down.
	case found.Backup != "":
		j.add(Problem, Manifests, n.Name, "no manifest in "+n.ManifestsDir+" runs etcd", fmt.Sprintf(
			"put etcd.yaml back. If it is gone, and the member last ran %s, use the agent's copy: %s", found.BackupImage, shell("cp", found.Backup, path.Join(n.ManifestsDir, "etcd.yaml"))))
	case inDoubt(n):
		j.add(Problem, Manifests, n.Name, "no manifest in "+n.ManifestsDir+" runs etcd", "put etcd.yaml back. If it is gone, see the check Paths")
	default:
		j.add(Problem, Manifests, n.Name, "no manifest in "+n.ManifestsDir+" runs etcd", "put etcd.yaml back. If it is gone, "+j.replaceFix(n))
	}
}

// checkMember says why the node's member does not answer.
func (j *judge) checkMember(n inspection.Node) {
	tell := func(message, fix string) { j.add(Problem, Members, n.Name, message, fix) }
	switch process := n.Process; {
	case !hasMember(n):
	case n.Data.Error != "":
		j.quote(Problem, Members, n.Name, n.Data.Error, "check the disk of "+n.DataDir)
	case n.Data.Lost:
		tell("the member's data in "+n.DataDir+" is gone", "if the data is on a disk that is not mounted, mount it. Otherwise "+j.replaceFix(n))
	case answers(n) && n.Etcd.AuthError != "":
		j.quote(Problem, Members, n.Name, n.Etcd.AuthError, "give that user the role root with etcdctl")
	case answers(n) || n.Manifest.File == "":
	case inDoubt(n) && n.Healthy:
	case inDoubt(n):
		j.add(Skipped, Members, n.Name, "the member is not healthy, and only etcd's own directories show why", "see the check Paths, or run `etcdplan doctor --local` as root on the node")
	case n.NoClient != "" || (n.Etcd != nil && n.Etcd.Rejected()):
		j.checkAccess(n)
	case n.Healthy:
		tell("etcd has a quorum, but serves no client at the URL that it advertises", "check advertise-client-urls and listen-client-urls in "+n.Manifest.File)
	case process.Running && n.Survey != nil && len(n.Survey.WithQuorum()) == 0 && len(n.Others) > 0:
		// An etcd that starts with no quorum serves no client.
	case process.Running:
		tell("etcd runs, but does not answer", fmt.Sprintf(
			"wait a minute if etcd has just started. Otherwise read %s, and check that the disk works and that the node reaches port 2380 of the other members", cmp.Or(process.Log, "etcd's log")))
	case process.LastExit != "":
		message := "etcd has exited: " + process.LastExit
		if process.Restarts > 0 {
			message = fmt.Sprintf("etcd keeps exiting, after %s: %s", count(process.Restarts, "restart"), process.LastExit)
		}
		tell(message, j.exitFix(n))
	case process.Log == "":
		tell("etcd does not run, and the kubelet has left no log of it", checkKubelet+", and check that `crictl images` has etcd's image")
	default:
		tell("etcd does not run, and its log gives no reason", "look for a lack of memory with `dmesg`, and "+checkKubelet)
	}
}

// checkAccess judges a member that the node's own client certificate does not reach.
func (j *judge) checkAccess(n inspection.Node) {
	const renew = "run `kubeadm certs renew` on the node for etcd-server, etcd-peer and etcd-healthcheck-client"
	switch {
	case n.Etcd != nil && n.Etcd.AuthError != "":
		j.quote(Problem, Members, n.Name, n.Etcd.AuthError, "give that user the role root with etcdctl")
	case j.has(Certificates, n.Name, Problem):
	case n.Etcd == nil:
		j.add(Problem, Certificates, n.Name, "the client certificate cannot be loaded: "+n.NoClient, "put the file back, or "+renew)
	default:
		j.add(Problem, Certificates, n.Name, "etcd "+n.Etcd.Error, "check that ca.crt is the same on every node, and "+renew)
	}
}

func (j *judge) exitFix(n inspection.Node) (fix string) {
	manifest := path.Join(n.ManifestsDir, n.Manifest.File)
	switch logs.CauseOf(n.Process.LastExit) {
	case logs.Signalled:
		fix = "the kubelet should start etcd again. If it does not, " + checkKubelet
	case logs.DiskFull:
		fix = "free some space on the disk of " + n.DataDir + ", but delete nothing in its directory member. The kubelet then starts etcd again"
	case logs.BadFlags:
		fix = "correct that flag in " + manifest + ", and in the plan if it comes from there"
	case logs.PortInUse:
		fix = "find the program that holds the port with `ss -ltnp`, and stop it"
	case logs.FileUnusable:
		fix = "put that file back, correct its path or its permissions, or make its disk writable. " + manifest + " names etcd's files"
	case logs.Removed:
		fix = "the cluster no longer has this member, so it cannot return. Follow the plan with " + j.command("status") + ", or reset the node and join it again"
	case logs.NoData, logs.Damaged:
		fix = "the member cannot start from this data, so " + j.replaceFix(n)
	default:
		fix = "read " + n.Process.Log + ", and " + checkKubelet
	}
	if n.Hold.RestartBegan != nil {
		return "wait, since the agent is restarting etcd, and puts the old manifest back after spec.rollout.memberTimeout. If etcd stays down, " + fix
	}
	return fix
}

// replaceFix says how to replace the node's member, which depends on the other members' quorum.
func (j *judge) replaceFix(n inspection.Node) string {
	if n.Survey == nil || len(n.Survey.WithQuorum()) == 0 {
		return "see the check Quorum, since only a cluster with a quorum can replace a member"
	}
	return j.replacing(n.Managed, cmp.Or(n.Survey.Nodes[0].Member.Name, n.Name))
}

func (j *judge) replacing(managed bool, member string) string {
	if !managed {
		return "remove the member " + member + " with `etcdctl member remove`, and join a control-plane node with kubeadm"
	}
	if p, found := j.planOf(""); found {
		return "run " + j.about(p, "replace", member)
	}
	return "run " + j.command("replace", member)
}

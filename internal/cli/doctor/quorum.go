package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

const checkNetwork = "check that the nodes reach each other on port 2380, and that each peer.crt is valid"

// checkQuorum judges the control plane's cluster as a whole. A node with a quorum knows it best.
func (j *judge) checkQuorum() {
	for _, n := range j.Nodes {
		if answers(n) && !n.Healthy && n.Survey != nil && len(n.Survey.WithQuorum()) > 0 && !n.Survey.Nodes[0].EtcdHasQuorum && !j.isHeld(n) {
			j.add(Problem, Members, n.Name, "the member runs, but is cut off from the quorum, which "+n.Survey.WithQuorum()[0].Name+" has", checkNetwork)
		}
	}
	if i := slices.IndexFunc(j.Nodes, func(n inspection.Node) bool { return answers(n) && n.Etcd.HasQuorum }); i >= 0 {
		j.checkSpareVotes(j.Nodes[i])
		return
	}
	if slices.ContainsFunc(j.Nodes, func(n inspection.Node) bool { return n.Healthy }) {
		j.pass(Quorum, "etcd has a quorum")
		return
	}
	for _, n := range j.Nodes {
		switch {
		case !hasMember(n) || j.isHeld(n):
			continue
		case inDoubt(n) && (n.Survey == nil || len(n.Survey.WithQuorum()) == 0):
			j.add(Skipped, Quorum, n.Name, "the node finds no quorum, but may have read the wrong directory", "see the check Paths first, and recover nothing until then")
			continue
		case n.Survey == nil || n.Etcd.Rejected() || (j.has(Certificates, n.Name, Problem) && !answers(n)):
			// The other members would look lost to a node that cannot call them.
			j.add(Skipped, Quorum, n.Name, "the node cannot ask the other members", "fix the node's certificates first, and recover nothing until then")
		case len(n.Survey.WithQuorum()) > 0:
			j.pass(Quorum, "etcd has a quorum, says %s", n.Survey.WithQuorum()[0].Name)
		default:
			j.checkLostQuorum(n)
		}
		return
	}
}

// isHeld reports whether a recovery or a restart explains why the node's member is down.
func (j *judge) isHeld(n inspection.Node) bool {
	return j.has(Recovery, n.Name, Warning, Problem) || isRestarting(n)
}

func (j *judge) checkSpareVotes(n inspection.Node) {
	down := slices.DeleteFunc(slices.Clone(n.Others), func(other inspection.Other) bool { return other.Etcd.HasQuorum || other.Etcd.Rejected() })
	voters := len(n.Others) + 1
	tally, spare := fmt.Sprintf("%d of %s healthy", voters-len(down), count(voters, "voting member")), voters-len(down)-(voters/2+1)
	if spare > 0 {
		tally += ", so the cluster survives " + count(spare, "failure")
	} else {
		tally += ", so one more failure loses the quorum"
	}
	j.pass(Quorum, "%s", tally)

	for _, other := range n.Others {
		state := other.Etcd.Error
		if state == "" {
			state = "runs, but has no quorum"
		}
		message := fmt.Sprintf("the member %s; %s", state, tally)
		switch i := slices.IndexFunc(j.Nodes, func(node inspection.Node) bool { return node.Name == other.Name }); {
		case other.Etcd.HasQuorum, i >= 0 && j.Nodes[i].Healthy && other.Etcd.Rejected():
		case other.Etcd.Rejected():
			j.add(Problem, Certificates, other.Name, "the member "+state, "run `etcdplan doctor` as root on that node")
		case i >= 0 && j.Nodes[i].Healthy:
			j.add(Warning, Quorum, other.Name, "the member is healthy, but "+n.Name+" does not reach it", "if it has not just restarted, open port 2379 between the control-plane nodes")
		case i >= 0 && j.isHeld(j.Nodes[i]):
			j.add(Warning, Quorum, other.Name, message, "drain or reboot no other node until the member is back")
		case i >= 0:
			j.add(Problem, Quorum, other.Name, message, "drain or reboot no other node until the member is back. The other findings about "+other.Name+" say what to do")
		default:
			j.add(Problem, Quorum, other.Name, message, fmt.Sprintf(
				"drain or reboot no other node. Start %[1]s if it is off, or run `etcdplan doctor` as root there. If %[1]s is gone for good, %s", other.Name, j.replacing(n.Managed, other.Name)))
		}
	}
}

// checkLostQuorum offers a recovery only if `etcdplan recover` would make one, and if the members cannot simply return.
func (j *judge) checkLostQuorum(n inspection.Node) {
	found := *n.Survey
	var running, stopped, silent, states []string
	for _, node := range found.Nodes {
		rejects := slices.ContainsFunc(n.Others, func(other inspection.Other) bool { return other.Name == node.Name && other.Etcd.Rejected() })
		switch {
		case !node.IsVoter():
		case node.Foreign:
			states = append(states, node.Name+" is in another cluster")
		case rejects:
			running, states = append(running, node.Name), append(states, node.Name+" runs, but its certificate or this node's is rejected")
		case node.EtcdAnswers || (node.Local && n.Process.Running):
			running, states = append(running, node.Name), append(states, node.Name+" runs")
		case node.Report == nil:
			silent, states = append(silent, node.Name), append(states, node.Name+" does not answer")
		case found.Log(node) == nil:
			states = append(states, node.Name+" has no usable data ("+cmp.Or(node.Report.NoLog, "it is another cluster's")+")")
		default:
			stopped, states = append(stopped, node.Name), append(states, node.Name+" has its data, but its etcd does not answer")
		}
	}
	message := "etcd has no quorum"
	if len(states) > 0 {
		message += fmt.Sprintf(", which needs %d of %s: %s", len(states)/2+1, count(len(states), "voting member"), strings.Join(states, "; "))
	}
	tell := func(fix string) { j.add(Problem, Quorum, "", message, fix) }

	choice, err := survey.Choose(found, silent)
	switch {
	case len(running) == 1 && len(states) == 1:
		tell("see the check Members, since the only member runs")
	case len(running) > len(states)/2:
		tell("recover nothing, since enough members run. Run `etcdplan doctor` as root on each node, and " + checkNetwork)
	case choice.MayReturn:
		tell(fmt.Sprintf("bring etcd back on %s, where `etcdplan doctor` says why it is down. Enough members have their data for a quorum, so recover only if they cannot start", list(stopped)))
	case err == nil:
		tell(recoverFix(n, silent) + ". It would start from " + choice.Source.String() + " or from a newer backup, and it asks before it changes anything")
	case errors.Is(err, survey.ErrNothingLeft):
		tell(recoverFix(n, silent) + ". No node that answers has usable data, so the command needs the plan's bucket, or a snapshot as its SOURCE")
	default:
		j.quote(Problem, Quorum, "", message+". `etcdplan recover` would refuse: "+err.Error(), "bring the other members back")
	}
}

func recoverFix(n inspection.Node, silent []string) string {
	words := []string{"etcdplan", "recover"}
	if len(silent) == 0 {
		return fmt.Sprintf("run %s as root on %s", shell(append(words, n.RecoverFlags...)...), n.Name)
	}
	words = append(words, "--stopped="+strings.Join(silent, ","))
	return fmt.Sprintf("bring %s back if you can, which loses nothing. If that is impossible, make sure that the power is off there, and run %s as root on %s",
		list(silent), shell(append(words, n.RecoverFlags...)...), n.Name)
}

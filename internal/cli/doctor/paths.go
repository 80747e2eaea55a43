package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

func (a *API) hasAgent() bool { return a.Install != nil && a.Install.Agent != nil }

// announcePaths names the directories that differ from kubeadm's, before an agent is installed.
func (j *judge) announcePaths(dirs []kubeadm.Dir) {
	if len(dirs) == 0 {
		j.pass(Paths, "etcd uses no other directories than kubeadm's")
	}
	for _, dir := range dirs {
		if !j.API.hasAgent() {
			j.needsPath(Warning, "", dir, dir.Default)
		}
	}
}

// checkPaths compares the directories in etcd's mirror pods with the agent's, before and after the adoption.
func (j *judge) checkPaths() {
	if !j.API.hasAgent() {
		return
	}
	for _, pod := range j.API.ControlPlanePods {
		member := kubeadm.MemberIn(&pod)
		if member == nil {
			continue
		}
		for _, dir := range kubeadm.DirsOf(member) {
			if has := path.Clean(cmp.Or(j.API.Install.AgentFlags[dir.Flag], dir.Default)); has != dir.Path {
				j.needsPath(Problem, pod.Spec.NodeName, dir, has)
			} else if has != dir.Default {
				j.pass(Paths, "the agent has --%s=%s, as etcd needs", dir.Flag, dir.Path)
			}
		}
	}
}

// needsPath says how to lead the agent to etcd's directory. A manifest that followed the agent would start etcd on an empty
// directory.
func (j *judge) needsPath(result Result, node string, dir kubeadm.Dir, has string) {
	value := dir.Path
	if value == dir.Default {
		// The chart takes a plain default for a forgotten value.
		value += "/"
	}
	j.add(result, Paths, node, fmt.Sprintf("etcd uses %s in place of %s, so the agent needs --%s=%s", dir.Path, has, dir.Flag, dir.Path), fmt.Sprintf(
		"leave etcd.yaml alone. Give the Helm chart %s. Without the chart, set that flag, and the volume %s with its mount, in the DaemonSet etcdplan-agent",
		shell("--set", "agent.paths."+dir.Volume+"="+value), dir.Volume))
}

// checkDoubts judges the directories that a node's inspection may have missed.
func (j *judge) checkDoubts(n inspection.Node) {
	for _, doubt := range n.Doubts {
		dir := kubeadm.DirFor(doubt.Flag, doubt.Used)
		unknown := fmt.Sprintf("no manifest shows that %s is the right --%s", doubt.Read, doubt.Flag)
		switch {
		case !hasMember(n):
		case doubt.Used != "" && n.ByAgent:
			j.needsPath(Problem, n.Name, dir, doubt.Read)
		case doubt.Used != "":
			j.add(Problem, Paths, n.Name, fmt.Sprintf("etcd uses %s, but this command was given --%s=%s", doubt.Used, doubt.Flag, doubt.Read),
				"leave etcd.yaml alone, and run this command again with "+shell("--"+doubt.Flag+"="+doubt.Used))
		case n.ByAgent:
			j.add(Problem, Paths, n.Name, unknown, fmt.Sprintf(
				"leave etcd.yaml alone. Set the Helm chart's agent.paths.%s, or the agent's flag and volume, to the directory that etcd uses on the node", dir.Volume))
		default:
			j.add(Problem, Paths, n.Name, unknown, fmt.Sprintf("run this command again, and give --%s the directory that etcd uses on the node", doubt.Flag))
		}
	}
}

// inDoubt reports whether the inspection may have missed one of etcd's directories. It then gives no ground to replace a
// member, or to recover.
func inDoubt(n inspection.Node) bool { return len(n.Doubts) > 0 }

// missedPKI reports whether the inspection may have missed etcd's certificates.
func missedPKI(n inspection.Node) bool {
	return slices.ContainsFunc(n.Doubts, func(d inspection.Doubt) bool { return d.Flag == "pki-dir" })
}

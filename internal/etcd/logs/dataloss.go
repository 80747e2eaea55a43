package logs

import "strings"

// LogIsEmpty reports whether etcd has crashed because its raft log is empty, although the leader
// knows that the member once held entries. This happens when a member loses its data and is then
// started with --initial-cluster-state=existing and its peers, and so takes its old member ID.
func LogIsEmpty(log string) bool {
	return strings.Contains(log, "is out of range [lastIndex(0)]")
}

// JoinedWithoutData reports whether etcd has exited because it had no data and could not join the
// cluster with --initial-cluster-state=existing. A new member that cannot reach its peers logs the
// same phrase, so the phrase proves a loss only for a member that has served before.
func JoinedWithoutData(log string) bool {
	return strings.Contains(log, "cannot fetch cluster info from peer urls")
}

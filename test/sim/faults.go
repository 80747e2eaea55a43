package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/model"
)

// do plays one line of a script. A line that cannot happen just then does nothing.
func (w *world) do(line string) {
	w.printf("%s", line)
	words := strings.Fields(line)
	switch command, args := words[0], slices.Concat(words[1:], []string{"", ""}); command {
	case "pass":
		writes, _ := strconv.Atoi(args[1]) // none is 0
		w.reconcile(args[0], writes)
		w.wait(passTakes)
		w.flap()
	case "wait":
		w.wait(must(time.ParseDuration(args[0])))
	case "wake", "rival":
		if w.deposed != nil {
			if w.finish(w.deposed); command == "rival" {
				w.decide(w.deposed, "")
				w.finish(w.deposed)
			}
		}
	default:
		w.accidents++
		w.applyCommand(command, words[1:])
		w.watch(func() {})
	}
}

func (w *world) applyCommand(command string, args []string) {
	switch command {
	case "plan":
		w.edit(args)
	case "revert":
		w.revert()
	case "request":
		w.request()
	case "add-host":
		w.addHost()
	case "stray-learner":
		if _, voters := w.Votes(); w.HasQuorum() && voters == len(w.Members) && !w.DowngradeTo.Known() {
			w.AddMember("https://stray:2380", true)
		}
	case "compact":
		w.Compact()
	case "nospace":
		if w.HasQuorum() && len(w.Alarms) == 0 {
			w.Alarms = []cluster.Alarm{{Kind: cluster.AlarmNoSpace, MemberID: w.Leader}}
		}
	case "crashes":
		w.Crashes = func(host string, config v1.MemberConfig) bool { return matches(args, host, config) }
	case "check-fails":
		w.Preflight = func(host string, config v1.MemberConfig) (result v1.CheckResult) {
			if matches(args, host, config) {
				result.Reason, result.Message = v1.ReasonImageUnavailable, "no such image"
			}
			return result
		}
	case "delete-journal":
		w.setJournal(v1.EtcdJournalSpec{})
		w.loseJournal()
	case "backup":
		w.backUp()
	case "restore":
		if w.backup != nil {
			w.restore()
			w.forgetBackupID()
			w.loseJournal()
			w.restored = true
		}
	default:
		if w.applyBackupCommand(command) || w.applyUpkeepCommand(command, args) || w.applyRecoveryCommand(command, args) {
			return
		}
		for _, host := range w.Hosts {
			if (len(args) == 0 || w.isCalled(host, args[0])) && (!host.Former || (w.runtime == inPods && command == "recover")) {
				w.applyToHost(host, command)
			}
		}
	}
}

// isCalled reports whether a script's name selects the host. The names "leader" and "subject" select the leader
// and the host of the latest step, where faults do the most harm.
func (w *world) isCalled(host *model.Host, name string) bool {
	switch name {
	case "leader":
		return w.Leader != "" && host.Actual.MemberID == w.Leader
	case "subject":
		return host.Name == w.subject
	default:
		return host.Name == name
	}
}

// matches reports whether args select this configuration on this host. args are a version or a flag's name, and
// optionally some hosts.
func matches(args []string, host string, config v1.MemberConfig) bool {
	if len(args) == 0 {
		return false
	}
	_, hasFlag := config.Flags[args[0]]
	hasCAs := (args[0] == "both-cas" && config.TrustedCAs != "") || (args[0] == "one-ca" && config.TrustedCAs == "")
	return (hasFlag || hasCAs || config.Version == args[0]) && (len(args) == 1 || slices.Contains(args[1:], host))
}

var hostFaults = map[string]func(*model.Host){
	"hang":             func(h *model.Host) { h.Hung = h.Actual.Config != nil },
	"kill":             func(h *model.Host) { h.Killed = h.Actual.Config != nil },
	"unreachable":      func(h *model.Host) { h.Unreachable = true },
	"distrust":         func(h *model.Host) { h.Distrusted = h.Actual.Config != nil },
	"late":             func(h *model.Host) { h.Late = true },
	"unheard":          func(h *model.Host) { h.ReportsLost = true },
	"lag":              func(h *model.Host) { h.Lagging = true },
	"fail-hash":        func(h *model.Host) { h.HashFault = "context deadline exceeded" },
	"fill-disk":        func(h *model.Host) { h.DiskFull = true },
	"keeps-free-pages": func(h *model.Host) { h.KeepsFreePages = true },
	"slow-disk":        func(h *model.Host) { h.SlowDisk = true },
	"host-error":       func(h *model.Host) { h.Actual.Error = "read-only file system" },
	"leave":            func(h *model.Host) { h.Leaving = true },
	"unready":          func(h *model.Host) { h.Unready = true },
	"unschedulable":    func(h *model.Host) { h.Actual.Waiting = "no node can take its pod" },
	"break-api-server": func(h *model.Host) { h.APIServerBroken = true },
	"unevictable":      func(h *model.Host) { h.Unevictable = []string{"shop/db-0"} },
}

func (w *world) applyToHost(host *model.Host, command string) {
	switch command {
	case "recover":
		diverged := host.Diverged
		host.Recover()
		host.Diverged = diverged
		delete(w.stale, host.Name)
		delete(w.flapping, host)
		if _, unmounted := w.unmountedAt[host]; unmounted && host.Actual.Data == v1.DataLost {
			host.Actual.Data = v1.DataPresent
		}
		delete(w.unmountedAt, host)
	case "flap":
		w.flapping[host] = true
	case "rewind":
		w.rewind(host)
	case "unmount":
		if host.Actual.Data == v1.DataPresent && !host.Rebootstrapped && w.Member(host.Actual.MemberID) != nil && !w.lostData[host] {
			host.Actual.Data, w.unmountedAt[host], w.lostData[host] = v1.DataLost, w.Now, true
		}
	case "can-found":
		if manifest := host.Actual.Manifest; manifest != nil {
			manifest.CanFound = true
		}
	case "power-off":
		w.powerOff(host)
	case "runner-down":
		// In pods, the runner is a part of the controller, so it cannot be down by itself.
		host.Reporting = w.runtime == inPods
	case "partition":
		// Only voters are partitioned. A learner's status shows a partition only once the learner lags, which is a separate fault.
		if w.Voting(host) {
			w.Partition(host)
		}
	case "stale":
		w.stale[host.Name] = w.readMember(host)
	case "lead":
		if w.Voting(host) && w.HasQuorum() {
			w.Leader = host.Actual.MemberID
		}
	case "delete-machine":
		// Without etcdplan's hooks, nothing could keep the Machine's member alive.
		if machine := w.MachineOf(host); machine != nil && machine.Hooks.PreTerminate {
			w.DeleteMachine(host)
		}
	case "stays-down":
		w.staysDown = host
	case "wipe", "rebuild", "refound", "diverge", "corrupt":
		w.damageData(host, command)
	default:
		hostFaults[command](host)
	}
}

func (w *world) powerOff(host *model.Host) {
	if w.runtime == inPods {
		host.Hung = host.Actual.Config != nil
	} else {
		host.PowerOff()
	}
}

// damageData loses or corrupts a member's data. It skips damage that no planner could survive, or could recognise.
func (w *world) damageData(host *model.Host, how string) {
	serving, _ := w.Votes()
	detectable := w.Voting(host) && w.HasQuorum() && serving >= 3 && len(w.Journal.Members) == len(w.Members)
	switch {
	case how == "wipe" && host.Actual.Data == v1.DataPresent && !host.Rebootstrapped:
		host.Actual.Data, w.lostData[host] = v1.DataLost, true
	case !detectable:
	case how == "rebuild" && host.Reporting:
		host.Rebuild()
		w.lostData[host] = true
	case how == "refound":
		host.Rebootstrapped = true
	case w.Journal.Step != nil || w.anyHost(func(h *model.Host) bool { return h.Diverged }):
		// Data is compared only before a step, and only a majority can show which copy is right.
	case how == "diverge":
		host.Diverged, w.unhashed = true, host
	case how == "corrupt":
		host.Diverged, w.unhashed = true, host
		w.Alarms = append(slices.Clone(w.Alarms), cluster.Alarm{Kind: cluster.AlarmCorrupt, MemberID: host.Actual.MemberID})
	}
}

func quotaOf(config *v1.MemberConfig) int64 { return etcdflags.QuotaBytes(config.Flags) }

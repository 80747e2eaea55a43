package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// badFlag passes every preflight, and a "crashes" fault can make etcd exit on it.
const badFlag = "snapshot-count"

// These are templates: <a|b> stands for one of its parts, HOST for any host, and
// VICTIM for a host that may also be chosen by its role.
const (
	sizes    = "<members=<3|3|4|5> strategy=<HA|DelayedHA>|members=<3|5> strategy=HA|members=<1|2|3> strategy=Unsafe>"
	versions = "<3.5.21|3.5.36|3.6.5|3.6.17|3.7.1|3.7.4>"
	write    = "<0|1|1|2|3>"
)

var (
	work = []string{
		"plan " + sizes,
		"plan version=" + versions,
		"plan version=" + versions + " allowDowngrade=true",
		"plan log-level=<warn|error|>",
		"plan " + badFlag + "=<1|1|>",
		"plan replace=<a<1|2|3|4|5|6>|a<1|2>,a<3|4>|>",
	}
	edits = []string{
		"plan soak=<0s|30s|10m>",
		"plan onFailure=<Halt|Rollback>",
		"plan policy=<Manual|OnDelete|Automatic>",
		"plan suspend=<true||>",
		"plan window=<true|true|>",
		"revert",
		"request",
	}
	faults = []string{
		"<hang|kill> VICTIM",
		"power-off VICTIM",
		"<partition|unreachable> VICTIM",
		"runner-down VICTIM",
		"<late|unheard|stale> VICTIM",
		"<wipe|wipe|unmount> VICTIM",
		"flap VICTIM",
		"rewind VICTIM",
		"<lag VICTIM|diverge VICTIM|corrupt VICTIM|fail-hash VICTIM|compact>",
		"<fill-disk|host-error|distrust> VICTIM",
		"lead VICTIM",
		"<nospace|stray-learner>",
		"crashes <" + versions + "|" + badFlag + "|" + badFlag + "> <|HOST|HOST HOST>",
		"check-fails <" + versions + "|log-level> <|HOST>",
		"<delete-journal|backup|restore>",
	}
	// mishaps are the faults of one pass. A number says how many writes succeed before the fault.
	mishaps = []string{
		"pass dies " + write,
		"pass loses-reply " + write,
		"pass <loses-call|delays-call|delays-call>",
		"<pass stalls " + write + "|pass stalls-after-check|wake|rival>",
		"pass <stalls 0|stalls-after-check|stalls 1>; <kill VICTIM|hang VICTIM|revert>; pass; wake",
		"pass delays-call; <pass|pass dies 0|revert|plan suspend=true>; pass",
		"pass <twice|hashes-slowly>",
	}
	backupEvents = []string{
		"plan bucket=<a|a|b|>",
		"plan schedule=<often|often|never|invalid|>",
		"backup-now",
		"<slow-disk|fill-disk> VICTIM",
		"<worker-down|worker-stuck|bucket-away|test-fails>",
		"<worker-down|worker-stuck|bucket-away>; wait 2m; pass; wait 1m; pass",
		"backups-recover",
	}
	onlyIn = map[string][]string{
		onHosts: {"rebuild VICTIM", "leave VICTIM", "add-host"},
		inPods:  {"plan template=<a|b|>", "plan stopped=<true|>", "leave VICTIM", "<unready|unschedulable> VICTIM"},
		onNodes: {
			"delete-machine VICTIM", "delete-machine VICTIM", "add-host", "add-host", "refound VICTIM", "can-found <VICTIM|>",
			"<break-api-server|unevictable> VICTIM", "plan endpoints=<AllMembers|Unmanaged>", "plan drain=<Auto|BestEffort|Strict>",
		},
	}
)

// Script returns the history of a seed. Each history uses only some of the edits and faults, so that those coincide often.
func Script(seed uint64) []string {
	r := dice{rand.New(rand.NewPCG(seed, 0)), 0}
	r.hosts = 2 + r.IntN(5)
	runtime := r.expand("<" + onHosts + "|" + inPods + "|" + onNodes + "|" + onNodes + ">")
	beginning := "<running|running|running|empty>"
	if runtime == onNodes {
		beginning = "running endpoints=<AllMembers|Unmanaged>"
	}
	script := []string{r.expand(fmt.Sprintf("%s %d %s %s version=%s", runtime, r.hosts, beginning, sizes, versions)), "pass", "pass"}

	menus := [][]string{
		r.some(work), r.some(edits), r.some(onlyIn[runtime]), r.some(faults), r.some(faults),
		{"recover VICTIM", "recover", "wait <6s|1m|6m|16m>", "wait <6s|6m|2h>"},
	}
	passes := append(r.some(mishaps), "pass", "pass", "pass", "pass", "pass", "pass", "pass", "pass", "wait <1s|2s|6s>", "wait 2s")
	script = append(script, r.oneOf(work))
	for range 4 + r.IntN(14) {
		if menu := menus[r.IntN(len(menus))]; len(menu) > 0 {
			script = append(script, r.oneOf(menu))
		}
		for range r.IntN(1 + r.IntN(12)) {
			script = append(script, strings.Split(r.oneOf(passes), "; ")...)
		}
	}
	if r.IntN(2) == 0 {
		script = append(script, r.expand("stays-down HOST"))
	}
	if r.IntN(3) == 0 {
		script = r.withBackups(script)
	}
	return withRotations(seed, r.hosts, withRecoveries(seed, r.hosts, withUpkeep(seed, r.hosts, script)))
}

// withBackups gives a history a bucket or another schedule, and scatters events about backups over it.
func (r dice) withBackups(script []string) []string {
	script[0] += " " + r.expand("bucket=<a|> schedule=<often|>")
	for range 1 + r.IntN(8) {
		script = slices.Insert(script, 1+r.IntN(len(script)), strings.Split(r.oneOf(backupEvents), "; ")...)
	}
	return script
}

type dice struct {
	*rand.Rand
	hosts int
}

func (r dice) some(templates []string) []string {
	return slices.DeleteFunc(slices.Clone(templates), func(string) bool { return r.IntN(5) < 3 })
}

func (r dice) oneOf(templates []string) string { return r.expand(templates[r.IntN(len(templates))]) }

func (r dice) expand(template string) string {
	template = strings.ReplaceAll(template, "VICTIM", "<HOST|HOST|HOST|subject|subject|leader>")
	for start := strings.LastIndex(template, "<"); start >= 0; start = strings.LastIndex(template, "<") {
		inside, rest, _ := strings.Cut(template[start+1:], ">")
		parts := strings.Split(inside, "|")
		template = template[:start] + parts[r.IntN(len(parts))] + rest
	}
	for strings.Contains(template, "HOST") {
		template = strings.Replace(template, "HOST", fmt.Sprint("m", 1+r.IntN(max(r.hosts, 3))), 1)
	}
	return strings.TrimSpace(template)
}

package planner_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestRandomHistories")
	seeds     = flag.Uint64("seeds", 500, "how many seeds TestRandomHistories tries")
)

// TestRandomHistories holds the planner to its promises while plans change and hosts fail.
// A script is in the transcripts' language, with the few commands that trial.do adds.
func TestRandomHistories(t *testing.T) {
	converged := uint64(0)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		script := randomScript(rand.New(rand.NewPCG(seed, 0)))
		result := play(t, script, seed%8 == 0)
		if result.converged {
			converged++
		}
		if result.broken != "" {
			result = shrink(t, script, result)
			t.Fatalf("%s (-seed=%d -seeds=1)\n%s", result.broken, seed, result.history())
		}
	}
	if *seeds >= 100 && converged < *seeds/2 {
		t.Errorf("only %d of %d histories kept a quorum and became Ready", converged, *seeds)
	}
}

// shrink drops the lines without which the same promise is still broken.
func shrink(t *testing.T, script []string, failed *trial) *trial {
	for _, lines := range []int{16, 4, 1, 1} {
		for i := len(script) - lines; i > 0; i -= lines {
			shorter := slices.Delete(slices.Clone(script), i, i+lines)
			if result := play(t, shorter, failed.checksPurity); result.broken == failed.broken {
				script, failed = shorter, result
			}
		}
	}
	return failed
}

// choices are templates: <a|b> stands for one of its parts, and HOST for any host.
var (
	sizes = "<scaling.members=<3|3|4|5> scaling.strategy=<HA|DelayedHA>|scaling.members=<3|5> scaling.strategy=HA|" +
		"scaling.members=<1|2|3> scaling.strategy=Unsafe>"
	versions = "<3.5.21|3.5.36|3.6.5|3.6.17|3.7.1|3.7.4>"

	edits = []string{
		"plan " + sizes,
		"plan upgrade.version=" + versions,
		"plan upgrade.version=" + versions + " upgrade.allowDowngrade=true",
		"plan upgrade.allowDowngrade<=true|>",
		"plan flags.log-level<=warn|=error|>",
		"plan flags." + badFlag + "<=1|=1|>",
		"plan rollout.soak=<0s|30s|10m>",
		"plan rollout.onFailure=<Halt|Rollback>",
		"plan replacement.policy=<Manual|OnDelete|Automatic>",
		"plan replacement.members<=[a<1|2|3|4|5|6>]|=[a<1|2>,a<3|4>]|>",
		"plan suspend<=true||>",
		"request",
	}
	faults = []string{
		"hang HOST",
		"power-off HOST",
		"runner-down HOST",
		"wipe HOST",
		"rebuild HOST",
		"<lag|fill-disk|host-error> HOST",
		"leave HOST",
		"lead HOST",
		"crashes <" + versions + "|" + badFlag + "|" + badFlag + "> <|HOST|HOST HOST>",
		"check-fails ImageUnavailable " + versions + " <|HOST>",
		"delete-journal",
		"<backup|restore>",
		"step <dies|loses-call>",
	}
)

// badFlag passes every check, and is what a "crashes" fault may make fatal.
const badFlag = "snapshot-count"

// randomScript leaves some edits and faults out of each history, so that the rest meet often.
func randomScript(r *rand.Rand) []string {
	hosts := 3 + r.IntN(4)
	script := []string{expand(r, hosts, fmt.Sprintf("<cluster|cluster|cluster|empty> hosts=%d %s upgrade.version=%s", hosts, sizes, versions))}
	menu := slices.DeleteFunc(slices.Concat(edits, faults), func(string) bool { return r.IntN(2) == 0 })
	menu = append(menu, "recover HOST", "wait <1s|6s|1m|6m|16m>", "wait <6s|6m>")
	for range 5 + r.IntN(25) {
		script = append(script, expand(r, hosts, menu[r.IntN(len(menu))]))
		for range r.IntN(1 + r.IntN(12)) {
			script = append(script, expand(r, hosts, "<step|step|step|settle>"))
		}
	}
	return append(script, expand(r, hosts, "<|stays-down HOST>"))
}

func expand(r *rand.Rand, hosts int, template string) string {
	for {
		start := strings.LastIndex(template, "<")
		if start < 0 {
			break
		}
		inside, rest, _ := strings.Cut(template[start+1:], ">")
		parts := strings.Split(inside, "|")
		template = template[:start] + parts[r.IntN(len(parts))] + rest
	}
	for strings.Contains(template, "HOST") {
		template = strings.Replace(template, "HOST", fmt.Sprint("m", 1+r.IntN(hosts)), 1)
	}
	return template
}

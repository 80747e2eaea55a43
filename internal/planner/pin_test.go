package planner_test

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc64"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/test/sim"
)

var (
	repin    = flag.Bool("repin", false, "rewrite testdata/pins")
	pinSeeds = flag.Uint64("pin-seeds", 10_000, "how many seeds to compare with their pins")
)

// TestDecisionsArePinned holds every decision of the planner still while its code is rebuilt.
func TestDecisionsArePinned(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var sum, count atomic.Uint64
	table := crc64.MakeTable(crc64.ECMA)
	planner.Pin(func(d cluster.Decision) {
		sum.Add(crc64.Checksum(project(nil, reflect.ValueOf(d)), table))
		count.Add(1)
	})
	defer planner.Pin(func(cluster.Decision) {})

	var lines []string
	pin := func(name string, play func()) {
		sum.Store(0)
		count.Store(0)
		play()
		lines = append(lines, fmt.Sprintf("%s %d %016x\n", name, count.Load(), sum.Load()))
	}
	transcripts, _ := filepath.Glob("testdata/transcripts/*")
	for _, path := range transcripts {
		pin(filepath.Base(path), func() { tell(t, path) })
		pin(filepath.Base(path)+"-varied", func() {
			var inputs []func()
			planner.PinInputs(func(p plan.Plan, seen cluster.Observation, now time.Time) {
				encoded, _ := json.Marshal(seen)
				for i := range 6 {
					vary := variations[(len(inputs)*7+i)%len(variations)]
					inputs = append(inputs, func() { decideVaried(p, encoded, now, vary, &sum) })
				}
			})
			tell(t, path)
			planner.PinInputs(func(plan.Plan, cluster.Observation, time.Time) {})
			for _, decide := range inputs {
				decide()
			}
		})
	}
	histories, _ := filepath.Glob("../../test/sim/testdata/*.txt")
	for _, path := range histories {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pin(filepath.Base(path), func() {
			sim.Play(slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" || line[0] == '#' || line[0] == ' ' }))
		})
	}
	for _, name := range slices.Sorted(maps.Keys(pinnedTests)) {
		pin(name, func() { t.Run(name, pinnedTests[name]) })
	}
	for first := uint64(1); first <= *pinSeeds; first += 100 {
		pin(fmt.Sprint("seeds-from-", first), func() {
			var players sync.WaitGroup
			for seed := first; seed < first+100; seed++ {
				players.Go(func() { sim.Play(sim.Script(seed)) })
			}
			players.Wait()
		})
	}

	if *repin {
		if err := os.WriteFile("testdata/pins", []byte(strings.Join(lines, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	pins, err := os.ReadFile("testdata/pins")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range lines {
		if !strings.Contains(string(pins), line) {
			t.Errorf("the decisions have changed; compare the transcript with the base commit's: %s", line)
		}
	}
}

// project encodes a value with no name of a field or a type, so that renaming one changes nothing.
func project(out []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return append(out, 0)
		}
		return project(append(out, 1), v.Elem())
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			return binary.AppendVarint(out, v.Interface().(time.Time).UnixNano())
		}
		for i := range v.NumField() {
			out = project(out, v.Field(i))
		}
		return out
	case reflect.Slice:
		out = fmt.Append(binary.AppendVarint(out, int64(v.Len())), v.IsNil())
		for i := range v.Len() {
			out = project(out, v.Index(i))
		}
		return out
	case reflect.Map:
		out = fmt.Append(binary.AppendVarint(out, int64(v.Len())), v.IsNil())
		for _, key := range slices.SortedFunc(v.Seq(), func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) }) {
			out = project(project(out, key), v.MapIndex(key))
		}
		return out
	case reflect.String:
		return append(append(out, v.String()...), 0)
	case reflect.Int, reflect.Int32, reflect.Int64:
		return binary.AppendVarint(out, v.Int())
	case reflect.Bool:
		if v.Bool() {
			return append(out, 1)
		}
		return append(out, 0)
	default:
		panic("cannot project a " + v.Type().String())
	}
}

var pinnedTests = map[string]func(*testing.T){
	"TestRefusalIsNeverTakenForSilence":                     TestRefusalIsNeverTakenForSilence,
	"TestWhoeverJoinsAnEmptiedFounderSpeaksForNobody":       TestWhoeverJoinsAnEmptiedFounderSpeaksForNobody,
	"TestAnEmptiedFounderIsNotTheJoinerOnItsOwnHost":        TestAnEmptiedFounderIsNotTheJoinerOnItsOwnHost,
	"TestNodesKeepTheOldImageUntilTheRolloutEnds":           TestNodesKeepTheOldImageUntilTheRolloutEnds,
	"TestARolloutWaitsForEveryStandby":                      TestARolloutWaitsForEveryStandby,
	"TestHostsWarnOfWhatOnlyAPersonMayDo":                   TestHostsWarnOfWhatOnlyAPersonMayDo,
	"TestWhatKubeadmIsTold":                                 TestWhatKubeadmIsTold,
	"TestANewClusterRestrictsItsPeersFromTheStart":          TestANewClusterRestrictsItsPeersFromTheStart,
	"TestARunningClusterRestrictsItsPeersByOneGatedRestart": TestARunningClusterRestrictsItsPeersByOneGatedRestart,
	"TestPeersAreNotRestrictedWithoutASpareVote":            TestPeersAreNotRestrictedWithoutASpareVote,
	"TestPeersAreRestrictedOnlyOnceATakeoverIsOver":         TestPeersAreRestrictedOnlyOnceATakeoverIsOver,
	"TestRestrictingPeersDoesNotRetryAFailedRollout":        TestRestrictingPeersDoesNotRetryAFailedRollout,
	"TestAStoredPlanThatSetsTrustLosesNone":                 TestAStoredPlanThatSetsTrustLosesNone,
	"TestARestoredControlPlaneIsAdoptedFromItsFirstReport":  TestARestoredControlPlaneIsAdoptedFromItsFirstReport,
	"TestUpkeepWithoutAPlan":                                TestUpkeepWithoutAPlan,
}

// decideVaried counts a panic too, since a variation may be one that no cluster could show.
func decideVaried(p plan.Plan, encoded []byte, now time.Time, vary func(*plan.Plan, *cluster.Observation), sum *atomic.Uint64) {
	defer func() {
		if recover() != nil {
			sum.Add(1)
		}
	}()
	var seen cluster.Observation
	if err := json.Unmarshal(encoded, &seen); err != nil {
		panic(err)
	}
	vary(&p, &seen)
	planner.Next(p, seen, now)
	planner.WithoutPlan(p, seen, time.Hour, now)
}

func eachHost(change func(*cluster.Host)) func(*plan.Plan, *cluster.Observation) {
	return func(_ *plan.Plan, seen *cluster.Observation) {
		for i := range seen.Hosts {
			change(&seen.Hosts[i])
		}
	}
}

func lastHost(change func(*cluster.Host)) func(*plan.Plan, *cluster.Observation) {
	return func(_ *plan.Plan, seen *cluster.Observation) { change(&seen.Hosts[len(seen.Hosts)-1]) }
}

func eachAnswer(change func(*cluster.EndpointStatus)) func(*plan.Plan, *cluster.Observation) {
	return func(_ *plan.Plan, seen *cluster.Observation) {
		for url, answer := range seen.Statuses {
			change(&answer)
			seen.Statuses[url] = answer
		}
	}
}

func checksFail(reason string) func(*plan.Plan, *cluster.Observation) {
	return eachHost(func(h *cluster.Host) {
		for i := range h.Status.Checks {
			h.Status.Checks[i].Reason, h.Status.Checks[i].Message = reason, "no"
		}
	})
}

// variations reach the branches that no transcript and no history does.
var variations = []func(*plan.Plan, *cluster.Observation){
	func(_ *plan.Plan, s *cluster.Observation) {
		s.ObserveError = &cluster.Event{Reason: v1.ReasonHostError, Message: "no"}
	},
	func(_ *plan.Plan, s *cluster.Observation) {
		s.Degraded = &cluster.Event{Reason: v1.ReasonHostError, Message: "no"}
	},
	func(_ *plan.Plan, s *cluster.Observation) {
		s.JoinSecretError, s.MachineError, s.Statuses = "no", "no", nil
	},
	func(_ *plan.Plan, s *cluster.Observation) { s.MachineError = "no" },
	func(_ *plan.Plan, s *cluster.Observation) { s.Drain.Remaining = strings.Split("abcdefghij", "") },
	func(_ *plan.Plan, s *cluster.Observation) { s.Upload.Waiting = "no" },
	func(_ *plan.Plan, s *cluster.Observation) { s.Hosts = s.Hosts[1:] },
	func(_ *plan.Plan, s *cluster.Observation) { s.Hosts = s.Hosts[:len(s.Hosts)-1] },
	func(_ *plan.Plan, s *cluster.Observation) { s.Journal.Step.Action = "Newer" },
	func(_ *plan.Plan, s *cluster.Observation) { s.Journal.Bootstrapped, s.Journal.ClusterID = true, "" },
	func(_ *plan.Plan, s *cluster.Observation) { s.Journal.Recovery = &v1.Recovery{} },
	func(_ *plan.Plan, s *cluster.Observation) {
		s.Hashes = &cluster.Hashes{Asked: []string{"https://gone"}}
	},
	func(p *plan.Plan, _ *cluster.Observation) { p.Restore = &v1.Bucket{URL: "no"} },
	func(p *plan.Plan, _ *cluster.Observation) { p.Suspend = !p.Suspend },
	func(p *plan.Plan, _ *cluster.Observation) { p.AllMembers = !p.AllMembers },
	func(p *plan.Plan, _ *cluster.Observation) { p.Released = !p.Released },
	func(p *plan.Plan, _ *cluster.Observation) { p.Stopped = !p.Stopped },
	func(p *plan.Plan, _ *cluster.Observation) { p.Version.Minor = 4 },
	checksFail(v1.ReasonHostError),
	checksFail(v1.ReasonInvalidPlan),
	checksFail(v1.ReasonInvalidFlags),
	lastHost(func(h *cluster.Host) { h.Status, h.Node.Ready = v1.EtcdMemberStatus{}, true }),
	lastHost(func(h *cluster.Host) { h.Reporting = false }),
	lastHost(func(h *cluster.Host) { h.Status.Restarting = true }),
	lastHost(func(h *cluster.Host) { h.Leaving = true }),
	eachHost(func(h *cluster.Host) { h.Status.Outcome = v1.OutcomeRefused }),
	eachHost(func(h *cluster.Host) { h.Status.Pod.NotExpanded = "no" }),
	eachHost(func(h *cluster.Host) { h.Status.Manifest.Changing = true }),
	eachHost(func(h *cluster.Host) { h.Status.APIServer.Endpoints, h.Status.APIServer.Ready = nil, h.Name != "m1" }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.HasQuorum, a.ReadError = false, "no" }),
	eachAnswer(func(a *cluster.EndpointStatus) {
		a.Alarms = []cluster.Alarm{{Kind: cluster.AlarmCorrupt, MemberID: "0"}}
	}),
	eachAnswer(func(a *cluster.EndpointStatus) { a.Version.Minor = 4 }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.Version.Patch++ }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.Leader = "" }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.ClusterID = a.MemberID }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.Error = "no" }),
	eachAnswer(func(a *cluster.EndpointStatus) { a.AuthError = "no" }),
}

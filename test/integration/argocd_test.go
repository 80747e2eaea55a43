package integration

import (
	flags "flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/fluxcd/pkg/runtime/patch"
	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	argoExample = "../../examples/argocd"
	argoCheck   = argoExample + "/resource_customizations/etcdplan.dev/EtcdLifecyclePlan"
	argoUnseen  = "Waiting for the controller to see this plan"
)

var recordArgo = flags.Bool("record-argocd", false, "rewrite the Argo CD check's health_test.yaml and testdata from the controller's statuses")

type argoHealth struct {
	Status  string `json:"status"`
	Message string `json:"message"`
}

type argoCase struct {
	InputPath    string     `json:"inputPath"`
	HealthStatus argoHealth `json:"healthStatus"`
}

// argoSuite is the format of Argo CD's own health_test.yaml.
type argoSuite struct {
	Tests []argoCase `json:"tests"`
}

var argoStates = map[string]string{
	"new": "Progressing", "waiting": "Progressing", "progressing": "Progressing", "stale-ready": "Progressing", "stale-stalled": "Progressing",
	"ready": "Healthy", "suspended-and-met": "Healthy", "suspended": "Suspended", "outside-window": "Suspended", "stalled": "Degraded",
}

// assessAsArgo runs the health script with only the Lua libraries that Argo CD gives a script from argocd-cm.
func assessAsArgo(t *testing.T, object map[string]any) argoHealth {
	t.Helper()
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	for name, open := range map[string]lua.LGFunction{lua.BaseLibName: lua.OpenBase, lua.TabLibName: lua.OpenTable} {
		must.Check(t, state.CallByParam(lua.P{Fn: state.NewFunction(open), Protect: true}, lua.LString(name)))
	}
	state.SetGlobal("obj", toLua(state, object))
	must.Check(t, state.DoFile(argoCheck+"/health.lua"))
	result := state.Get(-1)
	return argoHealth{state.GetField(result, "status").String(), state.GetField(result, "message").String()}
}

func toLua(state *lua.LState, value any) lua.LValue {
	switch value := value.(type) {
	case map[string]any:
		table := state.NewTable()
		for key, item := range value {
			table.RawSetString(key, toLua(state, item))
		}
		return table
	case []any:
		table := state.NewTable()
		for _, item := range value {
			table.Append(toLua(state, item))
		}
		return table
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case float64:
		return lua.LNumber(value)
	default:
		return lua.LNil
	}
}

// argoTour takes a plan through each of argoStates, and returns a revision that shows it.
func (c *testCluster) argoTour() map[string]*v1.EtcdLifecyclePlan {
	seen := map[string]*v1.EtcdLifecyclePlan{}
	next := func() *v1.EtcdLifecyclePlan {
		return c.await("a revision", func(*v1.EtcdLifecyclePlan) bool { return true })
	}
	withReason := func(reason string) *v1.EtcdLifecyclePlan {
		c.awaitReason(reason)
		return next()
	}

	seen["new"] = next()
	seen["waiting"] = withReason(v1.ReasonWaitingForHosts)
	c.Runtime.AddHost()
	seen["progressing"] = withReason(v1.ReasonProgressing)
	seen["ready"] = c.awaitReady()

	c.edit(toVersion(v35))
	seen["stale-ready"] = next()
	seen["stalled"] = withReason(v1.ReasonDowngradeNotAllowed)

	c.edit(toVersion(v36), func(s *spec) { s.Suspend = true })
	seen["stale-stalled"] = next()
	seen["suspended-and-met"] = c.awaitReady()
	c.edit(toVersion(v37))
	seen["suspended"] = withReason(v1.ReasonSuspended)

	halfADayOff := fmt.Sprintf("0 %d * * *", (time.Now().UTC().Hour()+12)%24)
	c.edit(func(s *spec) {
		s.Suspend = false
		s.Windows = []v1.Window{{Schedule: halfADayOff, Duration: metav1.Duration{Duration: time.Hour}, TimeZone: "UTC"}}
	})
	seen["outside-window"] = withReason(v1.ReasonOutsideWindow)
	return seen
}

func TestArgoCDReadsTheControllersStatuses(t *testing.T) {
	c := newEnv(t, withHosts(2), keepingWindows).begin("main", planned(3, v36))
	assess := func(plan *v1.EtcdLifecyclePlan) argoHealth {
		return assessAsArgo(t, must.Have(patch.ToUnstructured(plan))(t).Object)
	}

	seen := c.argoTour()
	for name, status := range argoStates {
		plan, message := seen[name], argoUnseen
		if plan.Status.ObservedGeneration == plan.Generation {
			message = conditions.GetReason(plan, meta.ReadyCondition) + ": " + conditions.GetMessage(plan, meta.ReadyCondition)
		}
		expect(t, name, assess(plan), argoHealth{status, message})
	}
	expect(t, "the stale revisions still carry their old verdicts",
		conditions.IsReady(seen["stale-ready"]) && conditions.IsStalled(seen["stale-stalled"]), true)

	// A status is written in several requests, and Argo CD may look between any two.
	c.historyMu.Lock()
	history := slices.Clone(c.history)
	c.historyMu.Unlock()
	for _, plan := range history {
		argo, flux := assess(plan).Status, kstatusOf(plan)
		if (argo == "Healthy") != (flux == kstatus.CurrentStatus) || (argo == "Degraded") != (flux == kstatus.FailedStatus) {
			t.Errorf("Argo CD reads %s and Flux %s: %+v", argo, flux, plan.Status)
		}
	}

	if *recordArgo && !t.Failed() {
		var suite argoSuite
		for _, name := range slices.Sorted(maps.Keys(seen)) {
			plan, path := seen[name].DeepCopy(), "testdata/"+name+".yaml"
			plan.ManagedFields = nil
			plan.SetGroupVersionKind(v1.GroupVersion.WithKind(v1.PlanKind))
			writeArgoFile(t, path, plan)
			suite.Tests = append(suite.Tests, argoCase{path, assess(plan)})
		}
		writeArgoFile(t, "health_test.yaml", suite)
	}
}

func keepingWindows(o *rehearsal.SandboxOptions) { o.KeepWindows = true }

func writeArgoFile(t *testing.T, path string, value any) {
	const header = "# Recorded by: go test ./test/integration -run ArgoCDReads -record-argocd\n"
	path = filepath.Join(argoCheck, path)
	must.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.Check(t, os.WriteFile(path, append([]byte(header), must.Have(yaml.Marshal(value))(t)...), 0o644))
}

func readArgoFile(t *testing.T, path string, into any) {
	t.Helper()
	must.Check(t, yaml.UnmarshalStrict(must.Have(os.ReadFile(path))(t), into))
}

func TestArgoCDsOwnSuitePasses(t *testing.T) {
	var suite argoSuite
	readArgoFile(t, argoCheck+"/health_test.yaml", &suite)
	expect(t, "cases", len(suite.Tests), len(argoStates))
	for _, test := range suite.Tests {
		var object map[string]any
		readArgoFile(t, filepath.Join(argoCheck, test.InputPath), &object)
		expect(t, test.InputPath, assessAsArgo(t, object), test.HealthStatus)

		delete(object, "status")
		expect(t, test.InputPath+" with no status", assessAsArgo(t, object), argoHealth{"Progressing", argoUnseen})
	}
}

func TestArgoCDsConfigMapHoldsTheScript(t *testing.T) {
	var configMap corev1.ConfigMap
	readArgoFile(t, argoExample+"/argocd-cm.yaml", &configMap)
	key := "resource.customizations.health." + v1.GroupVersion.Group + "_" + v1.PlanKind
	expect(t, key, configMap.Data[key], string(must.Have(os.ReadFile(argoCheck+"/health.lua"))(t)))
}

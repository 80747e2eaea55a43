package install

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

var histories = flag.Int("histories", 30, "how many seeded histories of commits to apply")

const required = "scaling: {members: 3}\nupgrade: {version: 3.6.17}\n"

// reverts has pairs of specs: a short spec, and a longer spec that a test applies and then reverts.
var reverts = [][2]string{
	{"pods: {}", "pods: {storage: {className: fast}}"},
	{"pods: {storage: {}, tls: {}, template: {}}", "pods: {tls: {secretRef: {name: ca}}, template: {spec: {nodeSelector: {disk: fast}}}}"},
	{"staticPods: {}", "staticPods: {apiServerEndpoints: AllMembers}"},
	{"staticPods: {nodeSelector: {}}", "staticPods: {nodeSelector: {etcd: here}}"},
	{"pods: {}\nflags: {}", "pods: {}\nflags: {log-level: warn}"},
	{"pods: {}\nflags:", "pods: {}\nflags: {log-level: warn}"},
	{"pods: {tls: , template: }\nwindows:", "pods: {tls: {extraSANs: [a]}}\nwindows: [{schedule: 0 2 * * 6, duration: 4h}]"},
	{"pods: {tls: {secretRef: }}\nbootstrap: {join: , snapshot: }\nsnapshots: {secretRef: }", "pods: {}\nbootstrap: {snapshot: {url: 's3://one/etcd.db', secretRef: {name: keys}}}"},
	{"pods: {}\nbootstrap: {}", "pods: {}\nbootstrap: {join: {endpoints: ['https://old:2379']}}"},
	{"pods: {}\nupgrade: {version: 3.6.17, images: {}}", "pods: {}\nupgrade: {version: 3.6.17, images: {3.6.17: example.com/etcd}}"},
	{"pods: {}\nsnapshots: {}\nrollout: {}\nreplacement: {}", "pods: {}\nsnapshots: {keep: 2}\nrollout: {soak: 1m}\nreplacement: {members: [a1]}"},
}

func specOf(t *testing.T, text string) object {
	spec := parse(t, required)
	maps.Copy(spec, parse(t, text))
	return spec
}

// fresh returns the spec as the API server would store it for a new plan.
func (e env) fresh(t *testing.T, spec object) (any, error) {
	plan := newPlan("fresh", spec)
	err := e.client.Create(t.Context(), plan, client.DryRunAll)
	return plan.Object["spec"], err
}

// expectApplied applies a spec twice, as Flux does at each interval. The second apply must change nothing.
func (e env) expectApplied(t *testing.T, name string, spec object) {
	t.Helper()
	first, second := newPlan(name, spec), newPlan(name, spec)
	if err := errors.Join(flux(t.Context(), e.client, first), flux(t.Context(), e.client, second)); err != nil {
		t.Fatalf("applying %s: %v", encode(spec), err)
	}
	if difference := cmp.Diff(must.Have(e.fresh(t, spec))(t), first.Object["spec"]); difference != "" {
		t.Fatalf("after applying %s (-want +got):\n%s", encode(spec), difference)
	}
	if first.GetGeneration() != second.GetGeneration() {
		t.Fatalf("applying %s again makes a new generation", encode(spec))
	}
}

func TestApply(t *testing.T) {
	e, crds := newEnv(t), build(t, "crd")
	plans := crds[slices.IndexFunc(crds, func(crd *unstructured.Unstructured) bool {
		return strings.HasPrefix(crd.GetName(), "etcdlifecycleplans.")
	})]
	var definition apiextensionsv1.CustomResourceDefinition
	must.Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(plans.Object, &definition))
	schema := definition.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]

	e.install(t, asFirstReleased(crds)...)
	stored := map[string][2]string{}
	for i, revert := range reverts {
		for _, tool := range []string{"kubectl", "flux"} {
			name := fmt.Sprint("stored-", tool, i)
			stored[name] = revert
			must.Check(t, appliers[tool](t.Context(), e.client, newPlan(name, specOf(t, revert[1]))))
		}
	}
	e.install(t, crds...)
	e.Await(t, func() error {
		if spec, err := e.fresh(t, specOf(t, "pods: {}")); err != nil || spec.(object)["flags"] == nil {
			return errors.Join(err, errors.New("the new schema is not served yet"))
		}
		return nil
	})

	t.Run("to a plan that the first release stored", func(t *testing.T) {
		for name, revert := range stored {
			var plan v1.EtcdLifecyclePlan
			e.expectApplied(t, name, specOf(t, revert[1]))
			if must.Check(t, e.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: name}, &plan)); plan.Generation != 1 {
				t.Errorf("%s has changed, though its file has not", name)
			}
			e.expectApplied(t, name, specOf(t, revert[0]))
		}
	})

	for i, revert := range reverts {
		t.Run("a revert to "+revert[0], func(t *testing.T) {
			for _, tool := range []string{"kubectl", "flux"} {
				name := fmt.Sprint("revert-", tool, i)
				must.Check(t, appliers[tool](t.Context(), e.client, newPlan(name, specOf(t, revert[0]))))
				for _, text := range []string{revert[0], revert[1], revert[0]} {
					e.expectApplied(t, name, specOf(t, text))
				}
			}
		})
	}

	t.Run("beside another's flag", func(t *testing.T) {
		must.Check(t, flux(t.Context(), e.client, newPlan("shared", specOf(t, "pods: {}\nflags: {log-level: warn}"))))
		must.Check(t, serverSide("another")(t.Context(), e.client, newPlan("shared", parse(t, "flags: {metrics: extensive}"))))
		plan := newPlan("shared", specOf(t, "pods: {}\nflags: {}"))
		must.Check(t, flux(t.Context(), e.client, plan))
		if flags := string(encode(plan.Object["spec"].(object)["flags"])); flags != `{"metrics":"extensive"}` {
			t.Errorf("the flags are %s", flags)
		}
	})

	for seed := range *histories {
		t.Run(fmt.Sprint("history ", seed), func(t *testing.T) { e.playHistory(t, schema, seed) })
	}
}

// asFirstReleased returns the CRDs as the first release had them, without the markers and defaults for server-side
// apply.
func asFirstReleased(crds []*unstructured.Unstructured) (earlier []*unstructured.Unstructured) {
	var strip func(name string, value any)
	strip = func(name string, value any) {
		switch value := value.(type) {
		case object:
			delete(value, "nullable")
			if delete(value, "x-kubernetes-map-type"); name == "flags" || name == "bootstrap" {
				delete(value, "default")
			}
			for name, inner := range value {
				strip(name, inner)
			}
		case []any:
			for _, inner := range value {
				strip("", inner)
			}
		}
	}
	for _, crd := range crds {
		earlier = append(earlier, crd.DeepCopy())
		strip("", earlier[len(earlier)-1].Object)
	}
	return earlier
}

// playHistory applies random commits and reverts, each by a random tool.
func (e env) playHistory(t *testing.T, schema apiextensionsv1.JSONSchemaProps, seed int) {
	g := generator{t, rand.New(rand.NewPCG(uint64(seed), 0))}
	name, otherRuntime := fmt.Sprint("history-", seed), pick(g, "pods", "staticPods")
	// Flux takes over only from kubectl, so what a third tool has set may stay.
	tools := pick(g, []string{"flux"}, []string{"flux", "kubectl"}, []string{"flux", "kubectl"}, slices.Sorted(maps.Keys(appliers)))
	schema.Properties = maps.Clone(schema.Properties)
	delete(schema.Properties, otherRuntime)

	var commits []object
	for len(commits) < 10 {
		spec := g.value("", schema).(object)
		if len(commits) > 0 && g.IntN(3) == 0 {
			spec = pick(g, commits...)
		}
		if _, err := e.fresh(t, spec); apierrors.IsInvalid(err) {
			continue
		}
		tool := pick(g, tools...)
		commits = append(commits, spec)
		t.Logf("%s applies %s", tool, encode(spec))
		if tool == "flux" && len(tools) < len(appliers) {
			e.expectApplied(t, name, spec)
		} else if err := appliers[tool](t.Context(), e.client, newPlan(name, spec)); err != nil && (tool != "kubectl" || !contradicts(err)) {
			t.Fatal(err)
		}
	}
}

// contradicts reports whether the API server rejected fields that do not fit together. That is expected with kubectl,
// which never removes what another tool has set. The message says what to remove.
func contradicts(err error) bool {
	return slices.ContainsFunc([]string{"exclude each other", "a version is given twice", "give both, or neither", "remove them, or set from: Backup"},
		func(rule string) bool { return strings.Contains(err.Error(), rule) })
}

// samples has the values that the schema cannot supply, by the end of the field's path. The samples of a map are its
// keys.
var samples = map[string][]any{
	"scaling.members": {1, 3, 5}, "version": {"3.6.17", "v3.7.4"}, "image": {"example.com/etcd:v{version}"}, "images": {"3.6.17", "v3.6.17", "3.7.4"},
	"flags": {"log-level", "metrics"}, "flags.*": {"warn", 1, true}, "nodeSelector": {"etcd", "zone"}, "replacement.members.*": {"a1", "b2"},
	"endpoints.*": {"https://old-0:2379", "https://old-1:2379"}, "url": {"s3://one/etcd", "s3://two/etcd"}, "schedule": {"0 2 * * 6"},
	"keep": {1, 5}, "size": {"8Gi", "20Gi"}, "snapshot.revision": {2, 1000000002}, "snapshot.time": {"2027-01-09T02:04:00Z"},
	"recovery.clusterID": {"c1", "c2"}, "recovery.revision": {2, 1000000002}, "recovery.time": {"2027-01-09T02:04:00Z"}, "recovery.attempt": {1, 2},
	"recipients.*": {"age1one", "age1two"},
	"template":     {object{}, object{"spec": object{}}, object{"metadata": object{"labels": object{"team": "a"}}}, object{"spec": object{"nodeSelector": object{"disk": "fast"}}}},
}

type generator struct {
	t *testing.T
	*rand.Rand
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) sample(path string) (value any, found bool) {
	for end, choices := range samples {
		if strings.HasSuffix(path, "."+end) {
			return parse(g.t, "value: "+string(encode(pick(g, choices...))))["value"], true
		}
	}
	return nil, false
}

// value returns a random value for a schema. It often leaves objects, maps and lists empty, because appliers mishandle
// empty values.
func (g generator) value(path string, schema apiextensionsv1.JSONSchemaProps) any {
	switch {
	case schema.Properties != nil:
		fields, bare := object{}, path != "" && g.IntN(3) == 0
		for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
			field, optional := schema.Properties[name], !slices.Contains(schema.Required, name)
			switch {
			case optional && (bare || g.IntN(3) == 0):
			case optional && (field.Type == "object" || field.Type == "array") && g.IntN(8) == 0:
				fields[name] = nil
			default:
				fields[name] = g.value(path+"."+name, field)
			}
		}
		return fields
	case schema.AdditionalProperties != nil:
		entries := object{}
		for range g.IntN(3) {
			key, _ := g.sample(path)
			entries[fmt.Sprint(key)] = g.value(path+".*", *schema.AdditionalProperties.Schema)
		}
		return entries
	case schema.Items != nil:
		items := []any{}
		for range g.IntN(3) {
			items = append(items, g.value(path+".*", *schema.Items.Schema))
		}
		return items
	}
	switch sample, found := g.sample(path); {
	case found:
		return sample
	case schema.Enum != nil:
		return strings.Trim(string(pick(g, schema.Enum...).Raw), `"`)
	case schema.Type == "boolean":
		return pick(g, true, false)
	case strings.Contains(schema.Pattern, "(ms|s|m|h)"):
		return pick(g, "5m", "1h")
	case schema.Type == "string":
		return pick(g, "one", "two")
	default:
		g.t.Fatalf("add samples for spec%s", path)
		return nil
	}
}

package cli_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

type edits = []func(*plan)

func requesting(ids string) func(*plan) {
	return func(p *plan) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1.ReplaceAnnotation, ids) }
}

func stalled(reason string) func(*plan) {
	return func(p *plan) {
		p.Status.Conditions = []metav1.Condition{{Type: "Stalled", Status: metav1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.Now()}}
	}
}

func cp2Named(name string) func(*plan) { return func(p *plan) { p.Status.Members[1].Name = name } }

func committed(p *plan)  { p.Spec.Replacement.Members = []string{"0B2"} }
func suspended(p *plan)  { p.Spec.Suspend = true }
func released(p *plan)   { p.Spec.ManagementState = v1.Released }
func external(p *plan)   { p.Spec.StaticPods.Membership = v1.MembershipExternal }
func allMembers(p *plan) { p.Spec.StaticPods.APIServerEndpoints = v1.EndpointsAllMembers }
func onPods(p *plan)     { p.Spec.StaticPods, p.Spec.Pods = nil, &v1.Pods{} }
func unreported(p *plan) { p.Status.Members = nil }

// says reports whether text contains part. If part is empty, text must be empty.
func says(text, part string) bool { return strings.Contains(text, part) && (part != "" || text == "") }

func TestReplace(t *testing.T) {
	c := startCluster(t)
	for name, test := range map[string]struct {
		plan           edits
		args           string
		code           int
		annotation     string
		stdout, stderr string
	}{
		"by name":             {nil, "cp2", 0, "b2", "Asked etcdplan-system/main to replace cp2 (b2).\n", ""},
		"by ID":               {nil, "00B2", 0, "b2", "You must also remove the member's node", ""},
		"with AllMembers":     {edits{allMembers}, "cp2", 0, "b2", "node that has no member.\nWatch", ""},
		"on pods":             {edits{onPods}, "cp2", 0, "b2", "has become a voting member.\nWatch", ""},
		"a failed member":     {nil, "cp3", 0, "c3", "it is removed first", ""},
		"how to watch":        {nil, "cp2 --context etcdplan-rehearsal", 0, "b2", " --context etcdplan-rehearsal --watch\n", ""},
		"earlier requests":    {edits{requesting("dead, A1,,junk")}, "cp2", 0, "A1,b2", "Asked", ""},
		"twice":               {edits{requesting("dead,B2"), stalled(v1.ReasonHalted)}, "cp2", 0, "dead,B2", "already been asked", ""},
		"already in the spec": {edits{committed}, "cp2", 0, "", "already lists cp2 (b2)", ""},
		"suspended":           {edits{suspended}, "cp2", 0, "b2", "Asked", "until it is resumed"},
		"rolled back":         {edits{stalled(v1.ReasonRolledBack)}, "cp2", 0, "b2", "Asked", "only if cp2 (b2) is the member that failed"},
		"halted":              {edits{stalled(v1.ReasonHalted)}, "cp2", 0, "b2", "Asked", "this request also retries the failed rollout"},
		"stalled otherwise":   {edits{stalled(v1.ReasonForeignCluster)}, "cp2", 0, "b2", "Asked", ""},
		"a name like an ID":   {edits{cp2Named("a1")}, "a1", 0, "a1", "cp1 (a1)", ""},
		"a nameless member":   {edits{cp2Named("")}, "b2", 0, "b2", "replace b2.", ""},
		"an unprintable name": {edits{cp2Named("x\x1b[2J\ny")}, "b2", 0, "b2", "x [2J y (b2)", ""},

		"cancel the last":         {edits{requesting("b2,dead")}, "cp2 --cancel", 0, "", "Withdrew", ""},
		"cancel one of two":       {edits{requesting("a1,b2")}, "cp2 --cancel", 0, "a1", "Withdrew", ""},
		"cancel nothing":          {edits{requesting("a1")}, "cp2 --cancel", 0, "a1", "has no request", ""},
		"cancel one that is gone": {edits{requesting("dead")}, "dead --cancel", 0, "", "Withdrew", ""},
		"cancel one in the spec":  {edits{requesting("b2"), committed}, "cp2 --cancel", 0, "", "Withdrew", "still in spec.replacement.members"},
		"cancel when halted":      {edits{requesting("b2"), stalled(v1.ReasonHalted)}, "cp2 --cancel", 0, "", "Withdrew", ""},
		"cancel when rolled back": {edits{requesting("b2"), stalled(v1.ReasonRolledBack)}, "cp2 --cancel", 0, "", "Withdrew", ""},
		"cancel when released":    {edits{requesting("b2"), released}, "cp2 --cancel", 0, "", "Withdrew", ""},
		"cancel with no status":   {edits{requesting("a1,b2"), unreported}, "b2 --cancel", 0, "a1", "Withdrew", ""},
		"cancel a stranger":       {edits{requesting("b2")}, "cp9 --cancel", 2, "b2", "", `no member "cp9"`},

		"external":  {edits{external}, "cp2", 1, "", "", "membership is External"},
		"released":  {edits{released}, "cp2", 1, "", "", "set it to Managed"},
		"no status": {edits{unreported}, "cp2", 1, "", "", "status.members is empty"},

		"a stranger":         {nil, "cp9", 2, "", "", `no member "cp9"; it has cp1 (a1), cp2 (b2), cp3 (c3)`},
		"half an ID":         {nil, "b", 2, "", "", `no member "b"`},
		"a shared name":      {edits{cp2Named("cp1")}, "cp1", 2, "", "", "cp1 (a1), cp1 (b2); give the ID"},
		"no member":          {nil, "", 2, "", "", "give one member"},
		"two members":        {nil, "cp1 cp2", 2, "", "", "give one member"},
		"an unknown plan":    {nil, "cp2 --plan other", 2, "", "", `no plan "other"; it has etcdplan-system/main`},
		"a bad plan name":    {nil, "cp2 --plan a/b", 2, "", "", `"a/b"`},
		"an empty namespace": {nil, "cp2 -n other", 2, "", "", "other has no plan"},
		"a bad namespace":    {nil, "cp2 -n a/b", 2, "", "", "--namespace: "},
		"an unknown context": {nil, "cp2 --context other", 2, "", "", `"other" does not exist`},
		"a bad timeout":      {nil, "cp2 --request-timeout soon", 2, "", "", "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			before := c.addPlan(t, test.plan...)
			code, stdout, stderr := c.replace(t, strings.Fields(test.args)...)
			if code != test.code || !says(stdout, test.stdout) || !says(stderr, test.stderr) {
				t.Errorf("exit code %d, want %d, %q and %q\nstdout: %s\nstderr: %s", code, test.code, test.stdout, test.stderr, stdout, stderr)
			}
			after := c.reread(t, before)
			if ids, found := after.Annotations[v1.ReplaceAnnotation]; ids != test.annotation || found != (ids != "") {
				t.Errorf("the annotations are %v, want the IDs %q", after.Annotations, test.annotation)
			}
			if after.Generation != before.Generation {
				t.Errorf("the spec has changed to %+v", after.Spec)
			}
		})
	}
}

func TestReplaceAmongSeveralPlans(t *testing.T) {
	c := startCluster(t)
	main := c.addPlan(t)
	events := c.addPlan(t, func(p *plan) { p.Name, p.Annotations = "events", map[string]string{"team": "a"} })
	if code, _, stderr := c.replace(t, "cp2"); code != 2 || !says(stderr, "etcdplan-system/events, etcdplan-system/main; choose one with --plan") {
		t.Errorf("with no --plan: exit code %d: %s", code, stderr)
	}
	if code, _, stderr := c.replace(t, "cp2", "--plan", "events"); code != 0 {
		t.Fatalf("exit code %d: %s", code, stderr)
	}

	main, events = c.reread(t, main), c.reread(t, events)
	if len(main.Annotations) > 0 || events.Annotations[v1.ReplaceAnnotation] != "b2" || events.Annotations["team"] != "a" {
		t.Errorf("main has the annotations %v, and events %v", main.Annotations, events.Annotations)
	}
	if !slices.ContainsFunc(events.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "etcdplan" && entry.FieldsV1.String() == `{"f:metadata":{"f:annotations":{"f:etcdplan.dev/replace":{}}}}`
	}) {
		t.Errorf("etcdplan must own the annotation and nothing else: %v", events.ManagedFields)
	}
}

func TestReplaceAfterAConflict(t *testing.T) {
	c := startCluster(t)
	for name, test := range map[string]struct {
		meanwhile  func(*testing.T, *plan) error
		code       int
		annotation string
	}{
		"another request is kept": {func(t *testing.T, p *plan) error {
			requesting("a1")(p)
			return c.Update(t.Context(), p)
		}, 0, "a1,b2"},
		"a successor of the same name is spared": {func(t *testing.T, p *plan) error {
			p.Status.Members[1].ID = "d4"
			return c.Status().Update(t.Context(), p)
		}, 2, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := c.addPlan(t)
			theirs := p.DeepCopy()
			code, _, stderr := c.beforePatches(t, sync.OnceFunc(func() {
				if err := test.meanwhile(t, theirs); err != nil {
					t.Error(err)
				}
			})).replace(t, "cp2")
			if ids := c.reread(t, p).Annotations[v1.ReplaceAnnotation]; code != test.code || ids != test.annotation {
				t.Errorf("exit code %d and the IDs %q, want %d and %q: %s", code, ids, test.code, test.annotation, stderr)
			}
		})
	}
}

func TestReplaceWithNothingInstalled(t *testing.T) {
	c := liveCluster{kubeconfig: serve(t, http.NotFound)}
	for member, want := range map[string]string{"cp2": "install etcdplan", "": "give one member"} {
		if code, _, stderr := c.replace(t, member); code != 2 || !says(stderr, want) {
			t.Errorf("exit code %d, want 2 and %q: %s", code, want, stderr)
		}
	}
}

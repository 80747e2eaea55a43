package step_test

import (
	"hash/maphash"
	"reflect"
	"slices"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
	"github.com/etcdplan/etcdplan/test/sim"
)

// TestGatesOnlyRead requires that no check changes anything that can be reached from the State.
func TestGatesOnlyRead(t *testing.T) {
	const histories = 36
	ran, writes := map[cell]bool{}, map[cell][]string{}
	step.WrapChecks(t, func(name v1.Gate, check step.Check, s *state.State, st step.Step) (result gate.Result) {
		c := cell{st.Intent, name}
		ran[c] = true
		if changed := changedFields(s, func() { result = check(s, st) }); changed != nil {
			writes[c] = changed
		}
		return result
	})

	for _, sit := range situations {
		for _, obs := range sit.obstacles {
			t.Run(cell{sit.intent, obs.gate}.String(), func(t *testing.T) { sit.with(t, obs).attempt(sit.intent) })
		}
	}
	for seed := uint64(1); seed <= histories; seed++ {
		if broken := sim.Play(sim.Script(seed)).Broken; broken != "" {
			t.Errorf("the history of seed %d ends early: %s", seed, broken)
		}
	}

	for _, intent := range step.Intents {
		for _, name := range step.Gates {
			switch c := (cell{intent, name}); {
			case writes[c] != nil:
				t.Errorf("the check %s changes these fields of the State: %v", c, writes[c])
			case intent.Has(name) && !ran[c]:
				t.Errorf("the check %s never ran", c)
			}
		}
	}
}

// TestWritesAreNoticed shows that TestGatesOnlyRead can fail.
func TestWritesAreNoticed(t *testing.T) {
	for i, tc := range []struct {
		field string
		write func(*state.State)
	}{
		{"Journal", func(s *state.State) { s.Journal.Comparison = &v1.Comparison{} }},
		{"Membership", func(s *state.State) { s.Leader.JustRecovered = true }},
		{"Membership", func(s *state.State) { slices.Reverse(s.Voters) }},
		{"Observed", func(s *state.State) { delete(s.Observed.Statuses, s.Leader.ClientURL) }},
		{"Observed", func(s *state.State) { s.Host("m5").Status.Error = "broken" }},
		{"Plan", func(s *state.State) { s.Plan.Flags = map[string]string{"log-level": "warn"} }},
		{"Now", func(s *state.State) { s.Now = s.Now.Add(time.Second) }},
	} {
		s := newWorld(t).state()
		if changed := changedFields(s, func() { tc.write(s) }); !slices.Equal(changed, []string{tc.field}) {
			t.Errorf("write %d changes %v, want %s", i, changed, tc.field)
		}
	}
}

// changedFields runs f, and returns the names of the State's fields in which anything has changed.
// It compares hashes, because a deep copy could not include unexported fields.
func changedFields(s *state.State, f func()) (changed []string) {
	fields := reflect.ValueOf(s).Elem()
	before := make([]uint64, fields.NumField())
	for i := range before {
		before[i] = deepHash(fields.Field(i))
	}
	f()
	for i := range before {
		if deepHash(fields.Field(i)) != before[i] {
			changed = append(changed, fields.Type().Field(i).Name)
		}
	}
	return changed
}

var (
	hashSeed = maphash.MakeSeed()
	// A time zone is left out, because the local zone loads itself when it is first used.
	timeZoneType = reflect.TypeFor[*time.Location]()
)

// deepHash hashes everything that can be reached from v.
func deepHash(v reflect.Value) uint64 {
	sum := uint64(1)
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return maphash.String(hashSeed, v.String())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			sum = mix(sum, deepHash(v.Field(i)))
		}
	case kind == reflect.Pointer || kind == reflect.Interface:
		if !v.IsNil() && v.Type() != timeZoneType {
			sum = mix(sum, deepHash(v.Elem()))
		}
	case kind == reflect.Slice || kind == reflect.Array:
		for i := range v.Len() {
			sum = mix(sum, deepHash(v.Index(i)))
		}
	case kind == reflect.Map:
		// Addition makes the order of the entries irrelevant.
		for entry := v.MapRange(); entry.Next(); {
			sum += mix(deepHash(entry.Key()), deepHash(entry.Value()))
		}
	case kind == reflect.Bool:
		if v.Bool() {
			sum++
		}
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	default:
		panic("deepHash cannot hash a " + v.Type().String())
	}
	return sum
}

// mix adds a value to a hash. The multiplier is odd, so two different values never give the same result.
func mix(sum, value uint64) uint64 {
	sum = (sum*31 + value) * 0x9e3779b97f4a7c15
	return sum ^ sum>>32
}

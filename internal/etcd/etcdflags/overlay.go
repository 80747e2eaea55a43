package etcdflags

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// gatePrefix starts the key of a feature gate, so that each feature gate is a separate setting.
const gatePrefix = featureGates + "/"

// Displaced holds the earlier value of each setting that a plan has overridden, or nil if the setting had no
// value. Its keys are stored on nodes, and mean the same in every minor version.
type Displaced map[string]*string

// Overlay applies a plan's flags on top of the flags that were found, and spells the result for a minor
// version. A setting that the plan no longer declares goes back to its displaced value. A setting that the
// minor version does not have is left out. A flag that sets trust keeps its value: a plan for an earlier
// release may have set it, and removing it from the plan, as validation demands, must not let more clients
// in.
func Overlay(found map[string]string, displaced Displaced, declared map[string]string, minor int) (map[string]string, Displaced) {
	settings := settingsOf(found)
	for key, value := range displaced {
		if slices.Contains(trust, key) {
			continue
		}
		if delete(settings, key); value != nil {
			settings[key] = *value
		}
	}

	now := Displaced{}
	for key, value := range settingsOf(declared) {
		now[key] = nil
		if earlier, set := settings[key]; set {
			now[key] = &earlier
		}
		settings[key] = value
	}

	t := newTranslation(minor)
	for key, value := range settings {
		if gate, isGate := strings.CutPrefix(key, gatePrefix); isGate {
			t.addGate(key, gate, value)
		} else if key != featureGates {
			t.add(key, value)
		}
	}
	flags := t.spelt()
	if unread := settings[featureGates]; unread != "" && minor > 5 {
		// The text that could not be parsed goes first, so that the plan's feature gates win.
		flags[featureGates] = strings.TrimSuffix(unread+","+flags[featureGates], ",")
	}
	return flags, now
}

// Includes reports whether flags hold every setting of part, in any spelling.
func Includes(flags, part map[string]string) bool {
	settings := settingsOf(flags)
	for key, value := range settingsOf(part) {
		if found, set := settings[key]; !set || found != value {
			return false
		}
	}
	return true
}

// Equal reports whether two sets of flags mean the same.
func Equal(a, b map[string]string) bool { return maps.Equal(settingsOf(a), settingsOf(b)) }

// settingsOf converts flags to settings whose keys are the same in every minor version. Text that it cannot
// parse, such as a manifest's $(GATES), is kept unchanged.
func settingsOf(flags map[string]string) map[string]string {
	settings := make(map[string]string, len(flags))
	setGate := func(gate, value string) {
		if on, err := strconv.ParseBool(value); err == nil {
			value = strconv.FormatBool(on)
		}
		settings[gatePrefix+gate] = value
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		value, bare := flags[name], strings.TrimPrefix(name, experimental)
		switch {
		case name == featureGates:
			for pair := range strings.SplitSeq(value, ",") {
				if gate, on, isPair := strings.Cut(pair, "="); isPair {
					setGate(strings.TrimSpace(gate), strings.TrimSpace(on))
				} else if strings.TrimSpace(pair) != "" {
					settings[name] = strings.TrimPrefix(settings[name]+","+pair, ",")
				}
			}
		case gateOfFlag(name) != "":
			setGate(gateOfFlag(name), value)
		case slices.Contains(promoted, bare):
			settings[bare] = value
		default:
			settings[name] = value
		}
	}
	return settings
}

func gateOfFlag(name string) string {
	for gate, flag := range flagOfGate {
		if flag == name {
			return gate
		}
	}
	return ""
}

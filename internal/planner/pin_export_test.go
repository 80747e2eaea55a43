package planner

import "time"

// Pin passes every decision to see.
func Pin(see func(Decision)) { pinned = see }

// PinInputs passes every input of Next to see.
func PinInputs(see func(Plan, Cluster, time.Time)) { pinnedInput = see }

// Package step defines what the planner can do, and when it may.
//
// A Step pairs an Action, which says what is done, with an Intent, which says why. Each action is
// one type, in a file action_*.go. Each intent is one row of the gate table in intents.go, and
// chooses the checks, in check_*.go, that its steps must pass. A check only reads.
package step

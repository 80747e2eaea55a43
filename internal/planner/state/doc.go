// Package state interprets one observation: which members exist, which are healthy, which should
// be replaced, and which configurations lead to the plan's. Its methods only read.
package state

// Package planner chooses the next safe step for an etcd cluster.
//
// It has no I/O and no clock, so equal inputs give equal decisions. A decision is valid only for the
// observation behind it. Package reconcile is the caller, and keeps this order:
//
//  1. Read the journal, and only then the plan, the hosts and etcd.
//  2. If the decision has other endpoints than the published ones, publish them, drop the decision,
//     and ask again. Do the same once the hashes that a decision asks for are ready.
//  3. Write the decision's journal by compare-and-swap. If that fails, drop the rest.
//  4. Write the EtcdMembers' specs, send the call if there is one, and apply the desired state.
//
// The caller may die between any two of these. The next decision continues from there.
//
// priorities.go lists what the planner wants to do, most urgent first. Package step has the actions
// and the gates, package state the facts that they read, and package journal the changes to the journal.
package planner

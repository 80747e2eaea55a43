// Package journal makes every change that one decision makes to the journal. A gate never gets a
// Writer, so a gate cannot change what it judges.
package journal

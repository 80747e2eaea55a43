package gate

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Time formats a deadline for a message. Unlike a countdown, a deadline keeps the message the same
// from one reconcile to the next.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Count formats a number with its noun, as in "1 member" or "3 members".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Config formats a configuration for a message.
func Config(config *v1.MemberConfig) string {
	return fmt.Sprintf("%s, revision %s", config.Version, config.Revision)
}

// Aside returns a detail in brackets, to append to a message. It returns "" if there is no detail.
func Aside(detail string) string {
	if detail == "" {
		return ""
	}
	return " (" + detail + ")"
}

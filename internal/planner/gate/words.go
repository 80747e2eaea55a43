package gate

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// RequestReconcile tells a person how to request a reconcile.
const RequestReconcile = "request a reconcile (set the annotation reconcile.fluxcd.io/requestedAt to a new value)"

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

// List joins the first few names, and counts the others.
func List(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Size formats a number of bytes in MiB or GiB, to one decimal place.
func Size(bytes int64) string {
	size, unit := float64(bytes)/(1<<20), "MiB"
	if size >= 1<<10 {
		size, unit = size/(1<<10), "GiB"
	}
	// A size that is too small to show is rounded up, so that it does not read as nothing.
	return fmt.Sprintf("%.12g %s", max(math.Round(size*10), 1)/10, unit)
}

// Aside returns a detail in brackets, to append to a message. It returns "" if there is no detail.
func Aside(detail string) string {
	if detail == "" {
		return ""
	}
	return " (" + detail + ")"
}

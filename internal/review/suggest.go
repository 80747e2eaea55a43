package review

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// nearest returns the name that typed is most likely a slip for, or "" if none is near.
func nearest(typed string, names []string) string {
	best, bestDistance := "", 0
	for _, name := range names {
		allowed := min(2, len(name)/3)
		if len(typed) > len(name)+allowed {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(name))
		if distance <= allowed && (best == "" || distance < bestDistance) {
			best, bestDistance = name, distance
		}
	}
	return best
}

// oneOf lists names as "a, b or c".
func oneOf(names []string) string {
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

package load

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// nearest returns the name of which typed is most likely a misspelling, or "" if no name is close.
func nearest(typed string, names []string) string {
	best, bestDistance := "", 0
	for _, name := range names {
		allowed := min(2, len(name)/3)
		if len(typed) > len(name)+allowed {
			continue
		}
		distance := editDistance(strings.ToLower(typed), strings.ToLower(name))
		if distance <= allowed && (best == "" || distance < bestDistance) {
			best, bestDistance = name, distance
		}
	}
	return best
}

// editDistance counts the edits between two words. Two swapped letters are one edit, so that short names are found too.
func editDistance(typed, name string) int {
	for i := 1; i < len(name) && len(typed) == len(name) && typed != name; i++ {
		if typed == name[:i-1]+name[i:i+1]+name[i-1:i]+name[i+1:] {
			return 1
		}
	}
	return levenshtein.ComputeDistance(typed, name)
}

// oneOf lists names as "a, b or c".
func oneOf(names []string) string {
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

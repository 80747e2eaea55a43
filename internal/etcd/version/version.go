// Package version parses etcd versions, and knows the supported versions and the upgrade paths between them.
package version

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Version is a release of etcd. The zero value means an unknown version.
type Version struct{ Major, Minor, Patch int }

// Of parses a version as a plan or etcd writes it, such as v3.6.17 or 3.6. For any other text, such as etcd's
// "not_decided", it returns the zero Version.
func Of(text string) Version {
	// The planner calls Of so often that a regular expression would be too slow.
	if suffix := strings.IndexAny(text, "-+"); suffix >= 0 {
		text = text[:suffix]
	}
	var numbers [3]int
	parts := 0
	for digits := range strings.SplitSeq(strings.TrimPrefix(text, "v"), ".") {
		n, err := strconv.Atoi(digits)
		if err != nil || len(digits) > 4 || parts == len(numbers) {
			return Version{}
		}
		numbers[parts] = n
		parts++
	}
	if parts < 2 {
		return Version{}
	}
	return Version{numbers[0], numbers[1], numbers[2]}
}

// Known reports whether v is not the zero Version.
func (v Version) Known() bool { return v != Version{} }

func (v Version) String() string {
	if !v.Known() {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch)
}

// Series returns v without its patch version, such as 3.6.
func (v Version) Series() string {
	if !v.Known() {
		return ""
	}
	return fmt.Sprintf("%d.%d", v.Major, v.Minor)
}

// Compare orders versions, oldest first.
func Compare(a, b Version) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor), cmp.Compare(a.Patch, b.Patch))
}

// Less reports whether v is older than other.
func (v Version) Less(other Version) bool { return Compare(v, other) < 0 }

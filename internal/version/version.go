// Package version knows which etcd versions are supported, and the way between them.
package version

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
)

// Version is a release of etcd. The zero value is an unknown one.
type Version struct{ Major, Minor, Patch int }

var pattern = regexp.MustCompile(`^v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[-+].*)?$`)

// Of reads a version as a plan or etcd spells it, such as v3.6.17 or 3.6. Anything
// else, such as etcd's "not_decided", is the zero Version.
func Of(text string) Version {
	parts := pattern.FindStringSubmatch(text)
	if parts == nil {
		return Version{}
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // only a missing patch fails, and that is 0
		return n
	}
	return Version{number(parts[1]), number(parts[2]), number(parts[3])}
}

// Known reports whether v is a version at all.
func (v Version) Known() bool { return v != Version{} }

func (v Version) String() string {
	if !v.Known() {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch)
}

// Series is v without its patch, as in 3.6.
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

package gate

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Prefixes formats the largest prefixes of a measurement, with their sizes.
func Prefixes(usage *cluster.Usage) string {
	var largest []string
	for _, one := range usage.Largest {
		largest = append(largest, fmt.Sprintf("%s (%s)", shorten(cmp.Or(one.Prefix, "keys with no prefix")), Size(one.Bytes)))
	}
	return strings.Join(largest, ", ")
}

// shorten cuts a long prefix, because an Event's message has at most 1 KiB.
func shorten(prefix string) string {
	const longest = 150
	if len(prefix) <= longest {
		return prefix
	}
	return strings.ToValidUTF8(prefix[:longest], "") + "..."
}

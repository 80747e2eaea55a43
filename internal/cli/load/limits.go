package load

import "fmt"

// The limits lie far above anything real. They bound the work that a pull request can cause.
const (
	// maxAliasBytes bounds what a file's aliases add to it, counting nodeBytes for each node.
	maxAliasBytes = 4 << 20
	nodeBytes     = 64
	maxDepth      = 200

	maxPlanValues = 10_000
	maxPlanBytes  = 4 << 20
	maxKeyBytes   = 1024
	// maxInclusions counts a base each time it is included, since kustomize builds it each time.
	maxInclusions = 10_000
)

// oversize returns a problem if a plan or a patch exceeds the limits.
func oversize(document *node) []Problem {
	values, size := 0, 0
	var longKey *node
	document.each(func(n *node) {
		if values, size = values+1, size+len(n.text); len(n.key) > maxKeyBytes {
			longKey = n
		}
	})
	switch {
	case values > maxPlanValues:
		return []Problem{document.problem("", fmt.Sprintf("the plan holds more than %d values; shorten it", maxPlanValues))}
	case size > maxPlanBytes:
		return []Problem{document.problem("", fmt.Sprintf("the plan is larger than %d MiB; shorten it", maxPlanBytes>>20))}
	case longKey != nil:
		return []Problem{longKey.problem("", fmt.Sprintf("has a key of more than %d bytes; shorten it", maxKeyBytes))}
	default:
		return nil
	}
}

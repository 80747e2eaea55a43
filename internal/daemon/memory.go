package daemon

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
)

// MemoryLimitVariable is the environment variable that holds the container's memory limit, in bytes. If the container
// has no limit, the kubelet gives the node's memory.
const MemoryLimitVariable = "ETCDPLAN_MEMORY_LIMIT"

// limitMemory makes Go collect garbage before the container reaches its limit, unless GOMEMLIMIT is set. A fifth of
// the limit is left for what Go does not count, such as the binary and the sockets' buffers.
func limitMemory() error {
	value := os.Getenv(MemoryLimitVariable)
	if value == "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limit, err := strconv.ParseInt(value, 10, 64)
	if err != nil || limit < 0 {
		return fmt.Errorf("%s is %q; give a number of bytes, or remove the variable", MemoryLimitVariable, value)
	}
	if limit > 0 {
		debug.SetMemoryLimit(limit / 5 * 4)
	}
	return nil
}

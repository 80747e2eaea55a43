// Package buildinfo names the build.
package buildinfo

import "runtime/debug"

// stamped is set by the linker, in `make dist`.
var stamped string

// Version is a release's own, and otherwise what Go has recorded of the source.
func Version() string {
	if stamped != "" {
		return stamped
	}
	if info, found := debug.ReadBuildInfo(); found && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}

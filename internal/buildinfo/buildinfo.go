// Package buildinfo reports the version of this build.
package buildinfo

import "runtime/debug"

// stamped is set by the linker, in `make dist`.
var stamped string

// Version returns the release's version. For any other build, it returns the module version that Go recorded.
func Version() string {
	if stamped != "" {
		return stamped
	}
	if info, found := debug.ReadBuildInfo(); found && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}

package version

import "slices"

// Range describes the supported versions, for messages.
const Range = "3.5 to 3.7"

// series holds two patch versions for each supported minor version. floor is the lowest patch version that
// may be upgraded to the next minor version, and good is the default for an intermediate version.
var series = map[int]struct{ floor, good int }{
	5: {floor: 32, good: 36},
	6: {floor: 11, good: 17},
	7: {floor: 0, good: 4},
}

// Supported reports whether etcdplan can run v.
func (v Version) Supported() bool {
	_, known := series[v.Minor]
	return v.Major == 3 && known
}

// Default returns the release that stands for v's minor version, or the zero Version if v is not supported.
func (v Version) Default() Version {
	if !v.Supported() {
		return Version{}
	}
	return Waypoint(v.Minor, nil)
}

// BelowFloor reports whether v is too old a patch version to run in one cluster with the next minor version.
func (v Version) BelowFloor() bool { return v.Patch < series[v.Minor].floor }

// Path lists the versions that a cluster passes through from one supported version to another, ending with
// the target. The path moves one minor version at a time. In either direction, it crosses between two minor
// versions only at or above the minimum patch version of the lower minor version. For an intermediate
// version, Path takes the newest suitable version in preferred.
func Path(from, to Version, preferred []Version) []Version {
	var path []Version
	visit := func(minor int) { path = append(path, Waypoint(minor, preferred)) }
	switch {
	case from.Minor < to.Minor:
		if from.BelowFloor() {
			visit(from.Minor)
		}
		for minor := from.Minor + 1; minor < to.Minor; minor++ {
			visit(minor)
		}
	case from.Minor > to.Minor:
		for minor := from.Minor - 1; minor > to.Minor; minor-- {
			visit(minor)
		}
		if to.BelowFloor() {
			visit(to.Minor)
		}
	}
	return append(path, to)
}

// Waypoint returns the newest suitable release of a minor version in preferred, or else the default release.
func Waypoint(minor int, preferred []Version) Version {
	fitting := slices.DeleteFunc(slices.Clone(preferred), func(v Version) bool {
		return !v.Supported() || v.Minor != minor || v.BelowFloor()
	})
	if len(fitting) > 0 {
		return slices.MaxFunc(fitting, Compare)
	}
	return Version{3, minor, series[minor].good}
}

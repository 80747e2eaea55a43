package version_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

func TestOf(t *testing.T) {
	for _, tc := range []struct {
		text, want, series string
		supported          bool
	}{
		{"3.6.17", "3.6.17", "3.6", true},
		{"v3.5.36", "3.5.36", "3.5", true},
		{"3.7", "3.7.0", "3.7", true},
		{"3.7.0-rc.1", "3.7.0", "3.7", true},
		{"3.6.4+build", "3.6.4", "3.6", true},
		{"3.4.37", "3.4.37", "3.4", false},
		{"3.8.0", "3.8.0", "3.8", false},
		{"4.6.0", "4.6.0", "4.6", false},
		{text: ""},
		{text: "not_decided"},
		{text: "3"},
		{text: "3.6.1.2"},
		{text: "3.6.17\n"},
		{text: "3.6.99999"},
	} {
		v := version.Of(tc.text)
		if v.String() != tc.want || v.Series() != tc.series || v.Supported() != tc.supported || v.Known() != (tc.want != "") {
			t.Errorf("Of(%q) = %q, series %q, supported %t; want %q, %q, %t", tc.text, v, v.Series(), v.Supported(), tc.want, tc.series, tc.supported)
		}
	}
}

func TestVersionsAreOrderedByNumber(t *testing.T) {
	ascending := parse("unknown 3.5.9 3.5.36 3.6.0 3.10.0 4.0.0")
	for i, a := range ascending {
		for j, b := range ascending {
			if a.Less(b) != (i < j) {
				t.Errorf("%q.Less(%q) = %t", a, b, a.Less(b))
			}
		}
	}
}

func TestPath(t *testing.T) {
	for _, tc := range []struct{ name, from, to, preferred, want string }{
		{"no change", "3.6.17", "3.6.17", "", "3.6.17"},
		{"a patch up", "3.6.1", "3.6.5", "", "3.6.5"},
		{"a patch down, below the floor", "3.6.17", "3.6.5", "", "3.6.5"},
		{"up from the floor of 3.5", "3.5.32", "3.6.5", "", "3.6.5"},
		{"up from below the floor of 3.5", "3.5.31", "3.6.5", "", "3.5.36 3.6.5"},
		{"up from the floor of 3.6", "3.6.11", "3.7.4", "", "3.7.4"},
		{"up from below the floor of 3.6", "3.6.10", "3.7.4", "", "3.6.17 3.7.4"},
		{"up two minors", "3.5.21", "3.7.1", "", "3.5.36 3.6.17 3.7.1"},
		{"down to the floor", "3.7.4", "3.6.11", "", "3.6.11"},
		{"down to below the floor", "3.7.4", "3.6.10", "", "3.6.17 3.6.10"},
		{"down two minors", "3.7.4", "3.5.21", "", "3.6.17 3.5.36 3.5.21"},
		{"the newest preferred version", "3.5.21", "3.7.4", "3.6.12 3.6.14 3.5.33 3.6.13", "3.5.33 3.6.14 3.7.4"},
		{"preferred versions that do not fit", "3.5.36", "3.7.4", "3.6.10 4.6.20 3.7.1", "3.6.17 3.7.4"},
	} {
		var got []string
		for _, v := range version.Path(version.Of(tc.from), version.Of(tc.to), parse(tc.preferred)) {
			got = append(got, v.String())
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %v, want %s", tc.name, got, tc.want)
		}
	}
}

func parse(texts string) []version.Version {
	var versions []version.Version
	for text := range strings.FieldsSeq(texts) {
		versions = append(versions, version.Of(text))
	}
	return versions
}

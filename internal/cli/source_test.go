package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestPointFlags(t *testing.T) {
	now := time.Date(2027, 1, 9, 2, 4, 0, 0, time.UTC)
	for flags, want := range map[string]string{
		"--help":                             "the newest point",
		"--revision=7":                       "revision 7",
		"--time=now":                         "2027-01-09T02:04:00Z",
		"--time=10m":                         "2027-01-09T01:54:00Z",
		"--time=-1h30m":                      "2027-01-09T00:34:00Z",
		"--time=2027-01-08T03:04:05.5+01:00": "2027-01-08T02:04:05.5Z",
		"--time=2027-01-08 03:04:05z\r":      "2027-01-08T03:04:05Z",

		"--time=":                     "neither a time with its zone",
		"--time=+10m":                 "neither a time with its zone",
		"--time=10":                   "neither a time with its zone",
		"--time=2d":                   "such as 10m or 36h",
		"--time=2027-01-08T03:04:05":  "neither a time with its zone",
		"--time=0001-01-01T00:00:00Z": "neither a time with its zone",
		"--revision=0":                "at least 1",
		"--revision=7,--time=10m":     "either --time or --revision",
	} {
		cmd := &cobra.Command{}
		cmd.InitDefaultHelpFlag()
		points := addPointFlags(cmd)
		must.Check(t, cmd.ParseFlags(strings.Split(flags, ",")))
		if point, err := points.point(now); (err == nil && point.String() != want) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %v and %v, want %q", flags, point, err, want)
		}
	}
}

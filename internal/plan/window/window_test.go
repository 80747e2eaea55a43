package window_test

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan/window"
)

func hours(schedule string, n time.Duration, zone string) v1.Window {
	return v1.Window{Schedule: schedule, Duration: metav1.Duration{Duration: n * time.Hour}, TimeZone: zone}
}

func TestAt(t *testing.T) {
	const open = "open"
	saturday := []v1.Window{hours("0 2 * * SAT", 4, "Europe/Berlin")}
	berlinNights := []v1.Window{hours("30 2 * * *", 1, "Europe/Berlin")}
	for name, c := range map[string]struct {
		windows   []v1.Window
		now, want string
	}{
		"none":                  {nil, "2030-01-01T00:00:00Z", open},
		"before, in winter":     {saturday, "2030-01-05T00:59:59Z", "2030-01-05T02:00:00+01:00"},
		"at its start":          {saturday, "2030-01-05T01:00:00Z", open},
		"in its last second":    {saturday, "2030-01-05T04:59:59Z", open},
		"at its end":            {saturday, "2030-01-05T05:00:00Z", "2030-01-12T02:00:00+01:00"},
		"in summer":             {saturday, "2030-07-01T00:00:00Z", "2030-07-06T02:00:00+02:00"},
		"UTC by default":        {[]v1.Window{hours("@daily", 1, "")}, "2030-01-01T12:00:00Z", "2030-01-02T00:00:00Z"},
		"across midnight":       {[]v1.Window{hours("0 22 * * FRI", 50, "")}, "2030-01-06T23:00:00Z", open},
		"the earliest of two":   {append(saturday[:1:1], hours("0 9 * * WED", 1, "Asia/Kolkata")), "2030-01-01T00:00:00Z", "2030-01-02T09:00:00+05:30"},
		"a leap day":            {[]v1.Window{hours("0 0 29 2 *", 1, "")}, "2030-01-01T00:00:00Z", "2032-02-29T00:00:00Z"},
		"a skipped start":       {berlinNights, "2030-03-30T12:00:00Z", "2030-03-31T03:30:00+02:00"},
		"skipped, in the west":  {[]v1.Window{hours("30 2 * * *", 1, "America/New_York")}, "2030-03-09T12:00:00Z", "2030-03-10T03:30:00-04:00"},
		"after a skipped start": {berlinNights, "2030-03-31T02:29:00Z", open},
		"later that day":        {[]v1.Window{hours("0 9 * * *", 1, "Europe/Berlin")}, "2030-03-31T00:00:00Z", "2030-03-31T09:00:00+02:00"},
		"a repeated start":      {berlinNights, "2030-10-26T12:00:00Z", "2030-10-27T02:30:00+02:00"},
		"comes only once":       {berlinNights, "2030-10-27T01:45:00Z", "2030-10-28T02:30:00+01:00"},
		"duration is elapsed":   {[]v1.Window{hours("0 0 * * *", 4, "Europe/Berlin")}, "2030-03-31T02:59:00Z", open},
	} {
		t.Run(name, func(t *testing.T) {
			windows, problems := window.Parse(c.windows)
			now, err := time.Parse(time.RFC3339, c.now)
			if err != nil || problems != nil {
				t.Fatal(err, problems)
			}
			got := open
			if isOpen, next := windows.At(now); !isOpen {
				got = next.Format(time.RFC3339)
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestParseNamesEveryProblem(t *testing.T) {
	_, problems := window.Parse([]v1.Window{
		hours("0 2 * *", 1, "Berlin"), hours("0 0 30 2 *", 1, "Local"), hours("CRON_TZ=UTC 0 2 * * *", 1, "UTC"), hours("@every 1h", 1, "../etc"), hours("", 1, ""),
	})
	want := []string{
		"[0].schedule: \"0 2 * *\" is not a cron schedule", "[0].timeZone: \"Berlin\" is not", "[1].schedule: \"0 0 30 2 *\" matches no date", "[1].timeZone",
		"belongs in timeZone", "has no fixed start", "[3].timeZone", "[4].schedule",
	}
	if len(problems) != len(want) {
		t.Fatalf("got %v, want %d problems", problems, len(want))
	}
	for i, problem := range problems {
		if !strings.Contains(problem.Field+": "+problem.Detail, want[i]) {
			t.Errorf("%q does not mention %q", problem, want[i])
		}
	}
}

func TestAWeekThatEndsWithSundayIsExplained(t *testing.T) {
	for weekdays, want := range map[string]bool{
		"7": true, "6,7": true, "6-7": true, "SAT-SUN": true, "fri-sun": true, "6-0": true, "17": false, "SUNDAY": false,
	} {
		_, problems := window.Parse([]v1.Window{hours("0 2 * * "+weekdays, 1, "")})
		if len(problems) != 1 || strings.Contains(problems[0].Detail, "SAT,SUN") != want {
			t.Errorf("%s: got %v", weekdays, problems)
		}
	}
}

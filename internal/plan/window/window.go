// Package window says when maintenance windows are open.
//
// A schedule is in wall-clock time. If daylight saving skips a start time, the window opens later by the
// length of the shift. If daylight saving repeats a start time, the window opens only the first time. A
// duration is elapsed time.
package window

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // the controller's image holds no zones

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/robfig/cron/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// longestShift is more than any clock has been moved for daylight saving.
const longestShift = 3 * time.Hour

// Windows is a set of maintenance windows, which is open while any window in it is open. An empty set is
// always open.
type Windows []window

type window struct {
	// schedule works on wall-clock times that are labelled UTC, and so knows no daylight saving.
	schedule cron.Schedule
	duration time.Duration
	zone     *time.Location
}

// Parse parses a plan's windows. If any window is invalid, Parse returns every problem and no windows.
func Parse(declared []v1.Window) (windows Windows, problems field.ErrorList) {
	for i, one := range declared {
		path := field.NewPath("spec", "windows").Index(i)
		schedule, err := parseSchedule(one.Schedule)
		if err != nil {
			problems = append(problems, field.Invalid(path.Child("schedule"), one.Schedule,
				fmt.Sprintf("%q %v; give minute, hour, day, month and weekday, such as \"0 2 * * SAT\"", one.Schedule, err)))
		}
		zone, err := time.LoadLocation(one.TimeZone)
		if err != nil || zone == time.Local {
			problems = append(problems, field.Invalid(path.Child("timeZone"), one.TimeZone,
				fmt.Sprintf("%q is not a time zone; give its IANA name, such as Europe/Berlin", one.TimeZone)))
		}
		windows = append(windows, window{schedule, one.Duration.Duration, zone})
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return windows, nil
}

// endsOnSunday matches a weekday field that puts Sunday last. Some cron implementations accept that, but this
// parser does not.
var endsOnSunday = regexp.MustCompile(`(?i)(^|[,-])7(,|$)|([1-6]|MON|TUE|WED|THU|FRI|SAT)-(0|SUN)(,|$)`)

func parseSchedule(text string) (cron.Schedule, error) {
	text = strings.TrimSpace(text)
	switch {
	case strings.Contains(text, "TZ="):
		return nil, errors.New("names a zone, which belongs in timeZone")
	case strings.HasPrefix(text, "@every"):
		return nil, errors.New("has no fixed start")
	}
	schedule, err := cron.ParseStandard("TZ=UTC " + text)
	if words := strings.Fields(text); err != nil && len(words) == 5 && endsOnSunday.MatchString(words[4]) {
		return nil, errors.New("puts Sunday last, but the week starts with Sunday (write SUN for 7, and SAT,SUN for SAT-SUN)")
	} else if err != nil {
		return nil, fmt.Errorf("is not a cron schedule (%q)", err.Error())
	}
	if leapYear := time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC); schedule.Next(leapYear).IsZero() {
		return nil, errors.New("matches no date")
	}
	return schedule, nil
}

// At reports whether a window is open. If none is, At also returns when the next window opens, in that
// window's time zone.
func (ws Windows) At(now time.Time) (open bool, next time.Time) {
	for _, w := range ws {
		start := w.firstAfter(now.Add(-w.duration))
		if start.IsZero() {
			continue
		}
		if !start.After(now) {
			return true, time.Time{}
		}
		if next.IsZero() || start.Before(next) {
			next = start
		}
	}
	return len(ws) == 0, next
}

// firstAfter returns the window's first start after an instant. It searches a little to either side, because
// around a daylight saving shift, the starts are not in the order of their wall-clock times.
func (w window) firstAfter(instant time.Time) (first time.Time) {
	for wall := w.schedule.Next(w.wallAt(instant).Add(-longestShift)); !wall.IsZero(); wall = w.schedule.Next(wall) {
		if !first.IsZero() && wall.After(w.wallAt(first).Add(longestShift)) {
			break
		}
		if start := w.instantOf(wall); start.After(instant) && (first.IsZero() || start.Before(first)) {
			first = start
		}
	}
	return first
}

func (w window) offsetAt(instant time.Time) time.Duration {
	_, seconds := instant.In(w.zone).Zone()
	return time.Duration(seconds) * time.Second
}

func (w window) wallAt(instant time.Time) time.Time { return instant.UTC().Add(w.offsetAt(instant)) }

// instantOf converts a wall-clock time to an instant. It uses the zone's offset of the day before, unless
// only the offset of the day after gives that wall-clock time.
func (w window) instantOf(wall time.Time) time.Time {
	const day = 24 * time.Hour
	before, after := wall.Add(-w.offsetAt(wall.Add(-day))), wall.Add(-w.offsetAt(wall.Add(day)))
	if !w.wallAt(before).Equal(wall) && w.wallAt(after).Equal(wall) {
		return after.In(w.zone)
	}
	return before.In(w.zone)
}

// Package schedule reads the schedules of snapshots and of restore tests.
package schedule

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Schedule is a series of times. The zero value is Never.
type Schedule struct{ times cron.Schedule }

// Parse reads a cron expression, or Never. The expression is in UTC, unless it begins with CRON_TZ=.
func Parse(text string) (Schedule, error) {
	if text == v1.ScheduleNever {
		return Schedule{}, nil
	}
	const fix = `give five cron fields, such as "0 */6 * * *", or Never`
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, "CRON_TZ=") && !strings.HasPrefix(text, "TZ=") {
		text = "CRON_TZ=UTC " + text
	} else if !strings.Contains(text, " ") {
		return Schedule{}, errors.New("has only a time zone; " + fix)
	}
	times, err := cron.ParseStandard(text)
	if err != nil {
		return Schedule{}, fmt.Errorf("%w; %s", err, fix)
	}
	// The search covers five years, so it finds a leap day.
	if times.Next(time.Unix(0, 0)).IsZero() {
		return Schedule{}, errors.New("names a day that does not exist; " + fix)
	}
	return Schedule{times}, nil
}

// Never reports whether the schedule has no times.
func (s Schedule) Never() bool { return s.times == nil }

// Next returns the first time after last. It returns the zero time for Never.
func (s Schedule) Next(last time.Time) time.Time {
	if s.Never() {
		return time.Time{}
	}
	return s.times.Next(last)
}

// Due reports whether one of the schedule's times has come since last.
func (s Schedule) Due(last, now time.Time) bool { return !s.Never() && !now.Before(s.Next(last)) }

package worker

import (
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestHeartbeatsThinOut(t *testing.T) {
	const period = 4 * time.Second
	for idle, want := range map[time.Duration]time.Duration{
		0: period, 4 * time.Minute: period, 30 * time.Minute: 30 * time.Second, time.Hour: time.Minute, 24 * time.Hour: time.Minute,
	} {
		must.Equal(t, silence(period, idle), want)
	}
	must.Equal(t, silence(time.Hour, 0), time.Minute)
}

package task

import (
	"testing"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestHowFarADatabaseMayGrowDuringAnUpload(t *testing.T) {
	const quota = 1000
	noSpace := []cluster.Alarm{{Kind: cluster.AlarmNoSpace}}
	for name, tc := range map[string]struct {
		size   int64
		alarms []cluster.Alarm
		want   int64
	}{
		"with room":                      {600, nil, 800},
		"nearly full":                    {996, nil, 998},
		"nearly full, with NOSPACE":      {996, noSpace, 1006},
		"above the quota":                {1200, nil, 1210},
		"with room, but NOSPACE remains": {600, noSpace, 800},
	} {
		t.Run(name, func(t *testing.T) {
			must.Equal(t, sizeLimit(cluster.EndpointStatus{DBSize: tc.size, Alarms: tc.alarms}, quota), tc.want)
		})
	}
}

package logs_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/test/endings"
)

func TestRealEtcdReportsLostDataInTheKnownPhrases(t *testing.T) {
	for _, version := range endings.Versions {
		t.Run(version, func(t *testing.T) {
			loss := endings.LoseData(t, version)
			// The agent sees only the reason for the exit, and a pod's status only the last 2 KiB of the log.
			if reason := logs.TerminationMessage(loss.WithPeers); !logs.LogIsEmpty(reason) || logs.JoinedWithoutData(loss.WithPeers) {
				t.Errorf("a member that knows its peers exits with %q:\n%s", reason, loss.WithPeers)
			}
			if tail := loss.Alone[max(0, len(loss.Alone)-2048):]; !logs.JoinedWithoutData(tail) || logs.LogIsEmpty(loss.Alone) {
				t.Errorf("a member that knows no peers exits with:\n%s", loss.Alone)
			}
		})
	}
}

// checkDataLoss fails the test if any other failure is mistaken for lost data, which would get a member removed.
func checkDataLoss(t *testing.T, ending endings.Ending) {
	t.Helper()
	startedEmpty := strings.HasPrefix(ending.Name, "a fatal entry")
	if logs.LogIsEmpty(ending.Log) || logs.JoinedWithoutData(ending.Log) != startedEmpty {
		t.Errorf("%s: LogIsEmpty is %t, and JoinedWithoutData is %t", ending.Name, logs.LogIsEmpty(ending.Log), logs.JoinedWithoutData(ending.Log))
	}
}

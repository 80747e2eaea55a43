package logs_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/test/endings"
)

// causes has the cause of each real ending, by the start of its name.
var causes = map[string]logs.Cause{
	"a busy port": logs.PortInUse, "a fatal entry": logs.NoData, "a database": logs.Damaged,
	"an unknown flag": logs.BadFlags, "a bad value": logs.BadFlags, "flags that clash": logs.BadFlags, "a shadowed variable": logs.BadFlags,
}

func checkCause(t *testing.T, ending endings.Ending) {
	t.Helper()
	message := logs.TerminationMessage(ending.Log)
	for name, want := range causes {
		if got := logs.CauseOf(message); strings.HasPrefix(ending.Name, name) && got != want {
			t.Errorf("%s: %q has the cause %d, want %d", ending.Name, message, got, want)
		}
	}
}

func TestAFullDiskIsNotTakenForDamage(t *testing.T) {
	if got := logs.CauseOf("failed to save Raft hard state and entries: wal: write 0.tmp: no space left on device"); got != logs.DiskFull {
		t.Errorf("got the cause %d", got)
	}
}

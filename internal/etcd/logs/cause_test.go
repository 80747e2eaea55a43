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

func TestOnlyDamageIsTakenForDamage(t *testing.T) {
	for message, want := range map[string]logs.Cause{
		"failed to save Raft hard state and entries: wal: write 0.tmp: no space left on device": logs.DiskFull,

		"failed to open WAL: open /data/member/wal/0-0.wal: permission denied":     logs.FileUnusable,
		"failed to open WAL: open /data/member/wal/0-0.wal: read-only file system": logs.FileUnusable,
		"failed to open WAL: open /data/member/wal: operation not permitted":       logs.FileUnusable,
		"failed to open WAL: open /data/member/wal/0-0.wal: too many open files":   logs.OtherCause,
		"failed to open WAL: open /data/member/wal: too many open files":           logs.OtherCause,
		"failed to find database snapshot file: permission denied":                 logs.FileUnusable,

		"failed to open WAL: wal: file not found": logs.Damaged,
		"wal: snapshot not found":                 logs.Damaged,
		"failed to read WAL: walpb: crc mismatch": logs.Damaged,
	} {
		if got := logs.CauseOf(message); got != want {
			t.Errorf("%q has the cause %d, want %d", message, got, want)
		}
	}
}

package local

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/snapshot"
)

func TestAReportFitsInATerminationMessage(t *testing.T) {
	report := NewReport(t.TempDir(), "", errors.New(strings.Repeat("<", 1000)))
	var newest string
	for hour := range 200 {
		newest = snapshot.Name("5c1d0e7f3a9b2c44", time.Date(2030, time.January, 1, hour, 0, 0, 5e8, time.UTC))
		report.Files = append(report.Files, reportedFile{newest, 1 << 40, 8 << 30})
	}
	parsed, is := ParseReport(report.String())
	saved := parsed.Snapshots("/dir")
	if !is || len(report.String()) > maxReport || parsed.Error != report.Error || len(saved) < 20 {
		t.Fatalf("got %d bytes: %+v", len(report.String()), parsed)
	}
	if last := saved[len(saved)-1]; last.Location != filepath.Join("/dir", newest) || last.ClusterID != "5c1d0e7f3a9b2c44" || last.Time.Nanosecond() != 0 {
		t.Errorf("the last snapshot is %+v, want %s in whole seconds", last, newest)
	}
	for _, location := range []string{"/var/lib/etcd/snapshots/a.db", "s3://backups/a.db"} {
		if _, is := ParseReport(location); is {
			t.Errorf("%s was taken for a report", location)
		}
	}
}

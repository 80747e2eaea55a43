package local

import (
	"encoding/json"
	"path/filepath"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

// maxReport is the kubelet's limit on a termination message.
const maxReport = 4096

// Report is the result of a Job that saves a snapshot on a member's volume. A failed Job reports too, since it may
// have deleted older snapshots.
type Report struct {
	// Location is set if the snapshot was saved, and Error if it was not.
	Location string         `json:"location,omitempty"`
	Error    string         `json:"error,omitempty"`
	Files    []reportedFile `json:"files"`
}

// reportedFile has short keys, so that about fifty snapshots fit in a report.
type reportedFile struct {
	Name     string `json:"n"`
	Revision int64  `json:"r"`
	Bytes    int64  `json:"b"`
}

// NewReport returns the report on an attempt to save a snapshot in dir.
func NewReport(dir, location string, failure error) Report {
	report := Report{Location: location}
	if failure != nil {
		report = Report{Error: logs.PlainText(failure.Error())}
	}
	for _, saved := range new(Lister).List(dir) {
		report.Files = append(report.Files, reportedFile{filepath.Base(saved.Location), saved.Revision, saved.Bytes})
	}
	return report
}

// String encodes the report. It leaves out the oldest snapshots if they do not all fit in a termination message.
func (r Report) String() string {
	for {
		encoded, _ := json.Marshal(r) // plain data always encodes
		if len(encoded) <= maxReport || len(r.Files) == 0 {
			return string(encoded)
		}
		r.Files = r.Files[1:]
	}
}

// ParseReport decodes a Job's result, if that result is a report.
func ParseReport(result string) (report Report, is bool) {
	err := json.Unmarshal([]byte(result), &report)
	return report, err == nil
}

// Snapshots returns the snapshots that the Job saw in dir.
func (r Report) Snapshots(dir string) (saved []v1.SavedSnapshot) {
	for _, f := range r.Files {
		saved = append(saved, describe(dir, f.Name, f.Revision, f.Bytes))
	}
	return saved
}

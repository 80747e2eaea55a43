package worker

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/plan/schedule"
)

// settings are a valid configuration, with its parts parsed.
type settings struct {
	cluster.WorkerConfig
	schedule   schedule.Schedule
	recipients []age.Recipient
	// location is the URL of the cluster's folder.
	location string
}

func parse(config cluster.WorkerConfig) (s settings, err error) {
	s.WorkerConfig = config
	if config.URL == "" || config.ClusterID == "" || config.BackupID == "." || !fs.ValidPath(config.BackupID) {
		return s, errors.New("the worker's configuration lacks the URL, the cluster's ID or the backup ID; the controller writes it again")
	}
	if s.schedule, err = schedule.Parse(config.Schedule); err != nil {
		return s, fmt.Errorf("spec.snapshots.schedule: %w", err)
	}
	if s.recipients, err = backup.ParseRecipients(config.Recipients); err != nil {
		return s, fmt.Errorf("spec.snapshots.encryption.recipients: %w", err)
	}
	if s.location = store.Dir(config.URL).URL(config.BackupID); store.IsURL(config.URL) {
		place, err := bucketurl.Parse(config.URL)
		if err != nil {
			return s, fmt.Errorf("spec.snapshots.url %w", err)
		}
		s.location = place.Join(config.BackupID).String()
	}
	return s, nil
}

// sameSession reports whether one session can serve both settings.
func (s settings) sameSession(other settings) bool {
	return s.URL == other.URL && s.BackupID == other.BackupID && s.ClusterID == other.ClusterID && s.continuous() == other.continuous()
}

// continuous reports whether changes are uploaded, and not only snapshots.
func (s settings) continuous() bool { return s.ChangeInterval > 0 }

// recipientsDigest identifies the set of recipients, or is empty if there are none.
func (s settings) recipientsDigest() string {
	if len(s.recipients) == 0 {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(s.Recipients)), "\n"))))
}

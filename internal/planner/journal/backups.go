package journal

import (
	"cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// IdentifyBackups gives the cluster's backups their ID. A journal that has lost the ID takes it from the hosts. A
// new, empty cluster gets another ID, so that its retention leaves an earlier cluster's backups alone.
func (w *Writer) IdentifyBackups() {
	if w.CreatesEmptyCluster() {
		w.Journal.Backup = nil
	}
	if w.Journal.Backup != nil || w.Journal.ClusterID == "" {
		return
	}
	id := ""
	for host := range w.Hosts {
		id = cmp.Or(id, host.Spec.BackupID)
	}
	if id = cmp.Or(id, w.Observed.Random); id != "" {
		w.Journal.Backup = &v1.BackupRecord{ID: id}
	}
}

// lastingBackupRecord returns the parts of an outdated record that a rebuilt journal keeps. The record may be nil.
func lastingBackupRecord(old *v1.BackupRecord) *v1.BackupRecord {
	if old == nil {
		return nil
	}
	return &v1.BackupRecord{ID: old.ID, Settings: old.Settings, LastRequest: old.LastRequest}
}

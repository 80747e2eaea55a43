package v1alpha1

// RecoveryOrder is a person's order to replace a cluster with a new cluster, which starts from a surviving member
// or from a backup. A recovery is an outage, and gives up every write that the new cluster's data lacks.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="!(has(self.time) && has(self.revision))",message="time and revision exclude each other; remove one"
// +kubebuilder:validation:XValidation:rule="self.from == 'Backup' || !(has(self.time) || has(self.revision))",message="time and revision choose a point in the backups; remove them, or set from: Backup"
type RecoveryOrder struct {
	// ClusterID names the cluster to replace. Copy it from status.clusterID, and put it in quotes. The new cluster has
	// another ID, so the order acts only once, and can stay in git.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^[0-9a-f]{1,16}$')",message="must be the ID of the cluster to replace, as status.clusterID shows it"
	// +required
	ClusterID string `json:"clusterID"`

	// From says where the new cluster's data comes from.
	// - Survivor: the most complete log among the members that remain. It is only for a cluster that has lost its quorum.
	// - Backup: the plan's bucket, or the snapshots on the members' disks if the plan has no bucket.
	// +required
	From RecoverySource `json:"from"`

	// Time is the moment to go back to, in RFC 3339, such as 2027-01-09T02:04:00Z. The default is the newest point.
	// A cluster that has a quorum needs time or revision.
	// +kubebuilder:validation:Format=date-time
	// +optional
	Time string `json:"time,omitempty"`

	// Revision is etcd's revision to go back to. The default is the newest point.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Revision int64 `json:"revision,omitempty"`

	// Stopped names members that do not answer, and that you know to be stopped. It is needed if the members that
	// do not answer could form a quorum, because they may only be cut off, and may still accept writes.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	// +nullable
	// +optional
	Stopped []string `json:"stopped,omitempty"`

	// Attempt repeats an order. An order that was refused stays refused until you edit it, so raise this number if
	// the rest of the order is right.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Attempt int32 `json:"attempt,omitempty"`
}

// RecoverySource says where a recovered cluster's data comes from.
// +kubebuilder:validation:Enum=Survivor;Backup
type RecoverySource string

// The sources of a recovery.
const (
	// FromSurvivor uses the most complete log among the members that remain.
	FromSurvivor RecoverySource = "Survivor"
	// FromBackup uses the bucket, or the snapshots on the members' disks.
	FromBackup RecoverySource = "Backup"
)

package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CureReport describes the latest time that a node's agent cured the alarm NOSPACE. The controller reports it in an
// Event afterwards, because nothing can be written to the API during the alarm.
type CureReport struct {
	// BeganAt is when the agent found the alarm.
	BeganAt metav1.Time `json:"beganAt"`
	// EndedAt is when etcd accepted writes again.
	EndedAt metav1.Time `json:"endedAt"`
	// Summary says what the agent did.
	Summary string `json:"summary"`
}

// Defragment describes the database that a restart is to defragment.
type Defragment struct {
	// Bytes is the size of the database's file.
	Bytes int64 `json:"bytes"`
	// BytesInUse is the part of the file that holds data. The member's disk needs that much room for the new file.
	BytesInUse int64 `json:"bytesInUse"`
}

// Allowance is how long the defragmentation may take, on top of the time for the restart. It allows for a disk that
// moves only 4 MiB in a second.
func (d *Defragment) Allowance() time.Duration {
	return time.Minute + time.Duration(max(d.Bytes, 0)>>22)*time.Second
}

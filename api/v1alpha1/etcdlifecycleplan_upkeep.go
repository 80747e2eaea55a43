package v1alpha1

// Defragmentation says whether etcdplan keeps the database small.
type Defragmentation struct {
	// Policy says whether etcdplan defragments the members, and cures the alarm NOSPACE.
	// - Automatic (the default): etcdplan defragments a member whose file is largely free, one member at a time.
	//   After NOSPACE, etcdplan compacts, defragments and disarms the alarm.
	// - Never: etcdplan neither defragments nor compacts, not even after NOSPACE.
	// +kubebuilder:default=Automatic
	// +optional
	Policy DefragmentationPolicy `json:"policy,omitempty"`
}

// DefragmentationPolicy says whether etcdplan defragments the members.
// +kubebuilder:validation:Enum=Automatic;Never
type DefragmentationPolicy string

// The defragmentation policies.
const (
	// DefragmentAutomatic defragments when it is due, and cures NOSPACE.
	DefragmentAutomatic DefragmentationPolicy = "Automatic"
	// DefragmentNever leaves the database's size to a person.
	DefragmentNever DefragmentationPolicy = "Never"
)

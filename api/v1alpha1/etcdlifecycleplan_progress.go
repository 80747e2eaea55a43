package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Progress says how far a change has come. Steps are numbered from 1, as `etcdplan diff` numbers them.
type Progress struct {
	// Step is the number of the step that is in progress, or that comes next.
	Step int32 `json:"step"`
	// Total is the number of steps in the change. It is not set if the controller cannot foresee the change's end.
	// +optional
	Total int32 `json:"total,omitempty"`
	// Remaining are the steps that the controller foresees, beginning with the step that is in progress or comes next.
	// +listType=atomic
	// +optional
	Remaining []NumberedStep `json:"remaining,omitempty"`
	// TimeLeft estimates how long the remaining steps take, with their soaks, and without any wait at a closed gate.
	// It does not count down. The controller estimates again when a step begins or ends.
	// +optional
	TimeLeft *metav1.Duration `json:"timeLeft,omitempty"`
	// EstimatedEnd is when the change is expected to end. It is not set while a gate is closed, or while the plan is
	// suspended.
	// +optional
	EstimatedEnd *metav1.Time `json:"estimatedEnd,omitempty"`
}

// NumberedStep is a step with its place in a change.
type NumberedStep struct {
	// Number is the step's place in the change, from 1.
	Number int32 `json:"number"`
	Step   `json:",inline"`
}

// Revert says whether going back to the previous plan still undoes the change.
type Revert struct {
	// Possible is false from the moment that the point of no return begins.
	Possible bool `json:"possible"`
	// Message says what a revert would do.
	Message string `json:"message"`
}

// ChangeRecord counts the steps of the change that is under way. No decision depends on it.
type ChangeRecord struct {
	// Goal is a hash of the plan's fields that decide the steps. The count starts again when that hash changes.
	Goal string `json:"goal"`
	// Failed is true if the count is that of a rollback. The count starts again when a rollout fails, and when it is
	// tried again.
	// +optional
	Failed bool `json:"failed,omitempty"`
	// From is the version that the members ran before the change.
	// +optional
	From string `json:"from,omitempty"`
	// Completed is the number of steps that have succeeded.
	// +optional
	Completed int32 `json:"completed,omitempty"`
}

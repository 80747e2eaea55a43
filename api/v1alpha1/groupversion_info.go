// Package v1alpha1 holds etcdplan's resources.
//
// You write an EtcdLifecyclePlan. The controller creates the EtcdJournal and the EtcdMembers. They have no owner
// reference, so that they outlive the plan.
//
// +kubebuilder:object:generate=true
// +groupName=etcdplan.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// PlanKind is the kind of an EtcdLifecyclePlan.
const PlanKind = "EtcdLifecyclePlan"

// ClusterLabel is the label of an EtcdMember that names its plan and its EtcdJournal.
const ClusterLabel = "etcdplan.dev/cluster"

// GroupVersion is the group and version of these resources.
var GroupVersion = schema.GroupVersion{Group: "etcdplan.dev", Version: "v1alpha1"}

// AddToScheme registers these resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&EtcdLifecyclePlan{}, &EtcdLifecyclePlanList{},
		&EtcdJournal{}, &EtcdJournalList{},
		&EtcdMember{}, &EtcdMemberList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

package controllers

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestTheCacheKeepsOnlyTriggers(t *testing.T) {
	kept := metav1.ObjectMeta{Name: "main", Generation: 2, Labels: map[string]string{v1.ClusterLabel: "main"}, Annotations: map[string]string{"a": "b"}}
	whole := kept
	whole.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl"}}
	for object, want := range map[any]any{
		&v1.EtcdLifecyclePlan{ObjectMeta: whole, Spec: v1.EtcdLifecyclePlanSpec{Pods: &v1.Pods{}}}: &v1.EtcdLifecyclePlan{ObjectMeta: kept},
		&v1.EtcdJournal{ObjectMeta: whole, Spec: v1.EtcdJournalSpec{ClusterID: "c1"}}:              &v1.EtcdJournal{ObjectMeta: kept},
		&v1.EtcdMember{
			ObjectMeta: whole, Spec: v1.EtcdMemberSpec{Pod: &v1.PodSettings{}, SigningRequest: "request"}, Status: v1.EtcdMemberStatus{ClusterID: "c1"},
		}: &v1.EtcdMember{ObjectMeta: kept, Spec: v1.EtcdMemberSpec{Pod: &v1.PodSettings{}}},
	} {
		if got := must.Have(KeepTriggers(object))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("the cache keeps %+v, want %+v", got, want)
		}
	}
}

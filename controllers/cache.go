package controllers

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// KeepTriggers is the transform for a manager's cache, if that cache only triggers reconciles. It drops what no
// event handler reads, so nothing else may read from the cache.
func KeepTriggers(cached any) (any, error) {
	switch object := cached.(type) {
	case *v1.EtcdLifecyclePlan:
		*object = v1.EtcdLifecyclePlan{TypeMeta: object.TypeMeta, ObjectMeta: object.ObjectMeta}
	case *v1.EtcdJournal:
		*object = v1.EtcdJournal{TypeMeta: object.TypeMeta, ObjectMeta: object.ObjectMeta}
	case *v1.EtcdMember:
		// The runner for pods starts its watches once a member has spec.pod.
		*object = v1.EtcdMember{TypeMeta: object.TypeMeta, ObjectMeta: object.ObjectMeta, Spec: v1.EtcdMemberSpec{Pod: object.Spec.Pod}}
	}
	if object, is := cached.(client.Object); is {
		object.SetManagedFields(nil)
	}
	return cached, nil
}

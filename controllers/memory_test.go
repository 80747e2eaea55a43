package controllers

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func TestHighestRevisionOutlastsThePlan(t *testing.T) {
	var memory Memory
	key, mark := types.NamespacedName{Name: "main"}, &v1.RevisionMark{}
	memory.of(key, "first").highest = mark
	memory.of(key, "").goneAt = time.Now()
	if memory.of(key, "second").highest != mark {
		t.Error("a plan that is applied anew has forgotten the highest revision")
	}
	if !memory.of(key, "").goneAt.IsZero() {
		t.Error("a second deletion counts from the first")
	}
}

package controllers

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestRaceHidesNoOtherError(t *testing.T) {
	race := apierrors.NewConflict(schema.GroupResource{}, "budget", errors.New("changed"))
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "guard", errors.New("quota"))
	for err, want := range map[error]bool{
		nil: false,
		fmt.Errorf("keeping: %w", errors.Join(race, errPlanChanged)): true,
		fmt.Errorf("keeping: %w", errors.Join(race, forbidden)):      false,
		errors.Join(race, errors.Join(race, forbidden)):              false,
	} {
		if isRace(err) != want {
			t.Errorf("%v is only a race: want %t", err, want)
		}
	}
}

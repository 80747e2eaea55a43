package pod

import (
	"errors"
	"fmt"
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

func TestOnlyARejectionAnswersAnInstruction(t *testing.T) {
	cause := errors.New("the cause")
	for name, tc := range map[string]struct {
		err     error
		pending bool
	}{
		"a rejection":         {reject(cause), false},
		"a wrapped rejection": {fmt.Errorf("restoring: %w", reject(cause)), false},
		"any other error":     {cause, true},
	} {
		if got := retryUnlessRejected(tc.err); errors.Is(got, runner.ErrPending) != tc.pending || got.Error() != cause.Error() {
			t.Errorf("%s: got %q, want %q with pending=%t", name, got, cause, tc.pending)
		}
	}
	if err := retryUnlessRejected(nil); err != nil {
		t.Errorf("success became %v", err)
	}
}

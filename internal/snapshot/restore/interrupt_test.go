package restore

import (
	"context"
	"errors"
	"testing"
)

func TestInterruptibleDoesNotWaitForWorkThatIgnoresItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	signal := errors.New("interrupted")
	_, err := Interruptible(ctx, func() (int, error) {
		cancel(signal)
		<-t.Context().Done()
		return 1, nil
	})
	if !errors.Is(err, signal) {
		t.Errorf("got %v", err)
	}
}

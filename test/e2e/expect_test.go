//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func same[T any](what string, got, want T) error {
	if difference := cmp.Diff(want, got, cmpopts.EquateEmpty()); difference != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, difference)
	}
	return nil
}

func mentions(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q does not mention %q", text, part)
		}
	}
	return nil
}

func expect[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if err := same(what, got, want); err != nil {
		t.Error(err)
	}
}

func expectText(t testing.TB, text string, parts ...string) {
	t.Helper()
	if err := mentions(text, parts...); err != nil {
		t.Error(err)
	}
}

// Package must ends a test at what it cannot go on from.
package must

import "testing"

// Check ends it at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Have takes a call's results, as in Have(os.ReadFile(path))(t).
func Have[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

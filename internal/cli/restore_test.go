package cli

import (
	"strings"
	"testing"
)

func TestRestoreRejectsBadPeers(t *testing.T) {
	const one = "a=https://192.0.2.1:2380"
	for _, tc := range []struct{ peers, want string }{
		{"https://192.0.2.1:2380", "name and peer URL"},
		{"a=192.0.2.1:2380", "name and peer URL"},
		{"a=https://192.0.2.1", "name and peer URL"},
		{one + ",b=https://192.0.2.2:2380", "name and peer URL"},
		{one + " a=https://192.0.2.2:2380", "repeats"},
		{one + " b=https://192.0.2.1:2380", "repeats"},
	} {
		if _, err := parsePeers(strings.Fields(tc.peers)); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.peers, err, tc.want)
		}
	}
}

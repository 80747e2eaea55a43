package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestAQuotaIsReadInBinaryUnits(t *testing.T) {
	for text, want := range map[string]string{
		"4GiB": "4294967296", "4Gi": "4294967296", "1.5 GiB": "1610612736", "128MiB": "134217728", "8589934592": "8589934592",
		"4": "add a unit", "0": "add a unit", "4GB": "no SIZE", "4g": "no SIZE", "-1": "no SIZE", "": "no SIZE", "999999999999999GiB": "is over 1024 GiB",
	} {
		if got := fmt.Sprint(parseQuota(text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

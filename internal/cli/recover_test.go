package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestRestoreAsksOnlyOnATerminal(t *testing.T) {
	terminal, none := must.Have(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))(t), must.Have(os.Open(os.DevNull))(t)
	defer func() { _ = errors.Join(terminal.Close(), none.Close()) }()
	for name, tc := range map[string]struct {
		input       io.Reader
		force, asks bool
	}{
		"a terminal":          {input: terminal, asks: true},
		"a terminal, --force": {input: terminal, force: true},
		"/dev/null":           {input: none},
		"a script's text":     {input: strings.NewReader("no\n")},
	} {
		var said strings.Builder
		interrupted, interrupt := context.WithCancel(t.Context())
		interrupt()
		cmd := &cobra.Command{}
		cmd.SetContext(interrupted)
		cmd.SetIn(tc.input)
		cmd.SetErr(&said)
		err := askIfOff(cmd, []string{"cp2", "cp3"}, tc.force)
		if (err != nil) != tc.asks || strings.Contains(said.String(), "[y/N]") != tc.asks || !strings.Contains(said.String(), "cp2, cp3") {
			t.Errorf("%s: got %v, and:\n%s", name, err, &said)
		}
	}
}

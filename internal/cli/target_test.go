package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestASuggestedCommandKeepsItsTargetAndNoSecret(t *testing.T) {
	const plain = "--kubeconfig k --context x --cluster c --user u --server https://127.0.0.1:6443 --certificate-authority ca.crt --as me --as-group a --as-group b"
	for given, want := range map[string]string{
		"":    "",
		plain: plain,
		"--server https://me:hunter2@127.0.0.1:6443 --token hunter2": "--server https://***@127.0.0.1:6443 --token TOKEN",
	} {
		cmd := &cobra.Command{}
		target := addClusterFlags(cmd)
		must.Check(t, cmd.ParseFlags(strings.Fields(given)))
		must.Equal(t, strings.Join(target.targetFlags(), " "), want)
	}
}

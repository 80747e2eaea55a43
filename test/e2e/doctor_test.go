//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// TestDoctor follows a cluster from before the install to a lost quorum, with only `doctor` and `status`. It logs all
// that they print, so that a person can read it with -v.
func TestDoctor(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]
	here := func(arguments ...string) (string, error) {
		return execute("", append([]string{"sh", "-c", `bin/etcdplan "$@" 2>&1`, "sh"}, arguments...)...)
	}

	// says runs doctor until it ends with this exit code, and says each part. It logs the first output and the last.
	says := func(where string, run func(...string) (string, error), code int, parts ...string) {
		c.t.Helper()
		first := true
		c.within(promptly, func() error {
			began := time.Now()
			output, err := run("doctor")
			got := 0
			if exit, is := errors.AsType[*exec.ExitError](err); is {
				got = exit.ExitCode()
			} else if err != nil {
				return err
			}
			if err = errors.Join(same("the exit code", got, code), mentions(strings.Join(strings.Fields(output), " "), parts...)); first || err == nil {
				c.t.Logf("etcdplan doctor, %s, exits %d after %s:\n%s", where, got, time.Since(began).Round(100*time.Millisecond), output)
			}
			first = false
			return err
		})
	}
	onNode := func(arguments ...string) (string, error) {
		return n1.etcdplan(append(arguments, "--kubeconfig=/etc/kubernetes/admin.conf")...)
	}

	c.scenario("BeforeTheInstall", func(*testing.T) {
		says("through the API", here, 0, "OK Versions", "OK Paths", "OK Taints", "OK Certificates 3 certificates", "OK Members healthy on n1, n2, n3", "Install etcdplan")
		says("on n1", onNode, 0, "OK FreeSpace", "OK Quorum 3 of 3")
	})

	c.scenario("AfterTheInstall", func(*testing.T) {
		c.installByChart()
		says("through the API", here, 0, "OK Agents ready on n1, n2, n3", "OK Quorum 3 of 3", "etcdplan import")
		c.kubectl(c.importPlan(), "apply", "-f", "-")
		c.awaitReady()
	})

	c.scenario("AnUpgrade", func(t *testing.T) {
		c.edit(toVersion(v37))
		var shown string
		c.eventually(func() error {
			// The report's age and the metrics change all the time, so only a new state is logged.
			plan := c.plan()
			if state := fmt.Sprint(readyMessage(plan), plan.Status.NextStep); state != shown {
				output, _ := here("status") // the output has the error
				shown = state
				t.Logf("etcdplan status:\n%s", output)
			}
			return errors.Join(reports(plan, v1.ReasonReconciled), same("the version", plan.Status.Version, v37))
		})
		says("through the API", here, 0, "OK Plans", "OK Clocks", "OK Database", "Warning Backups")
	})

	c.scenario("OneNodeIsLost", func(t *testing.T) {
		n3.cutPower()
		says("through the API", here, 1, "Problem Quorum n3: the member does not answer", "etcdplan replace n3")
		output, _ := here("status") // the output has the error
		t.Logf("etcdplan status:\n%s", output)
	})

	c.scenario("TheQuorumIsLost", func(*testing.T) {
		n2.cutPower()
		says("through the API", here, 2, "Problem APIServer", "as root on a control-plane node")
		says("on n1", onNode, 1, "Problem Quorum", "`etcdplan recover --stopped=n2,n3` as root on n1")
	})
}

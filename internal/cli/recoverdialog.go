package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
)

// recoveryDialog shows a person what a recovery has found, and asks whether to go on.
type recoveryDialog struct {
	cmd      *cobra.Command
	progress *phases
	yes      bool
	stopped  []string
	answers  *bufio.Reader
}

func (d *recoveryDialog) Show(found survey.Survey) {
	d.progress.pause()
	out := d.cmd.OutOrStdout()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tMEMBER\tFOUND")
	for _, n := range found.Nodes {
		role := "none"
		if n.IsVoter() {
			role = "voter"
		} else if n.Member.Learner {
			role = "learner"
		}
		if n.Local {
			n.Name += " (this node)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", printable(n.Name), printable(n.Address), role, printable(d.describe(found, n)))
	}
	_ = table.Flush()
	switch b := found.Backup; {
	case b == nil:
		say(out, "No bucket is known. To consider other backups, give them as the SOURCE.")
	case b.Fault == "":
		say(out, "The backups in %s end at %s.", b.Source, describePoint(b.Revision, b.Time))
	}
	say(out, "")
}

func (d *recoveryDialog) describe(found survey.Survey, n survey.Node) string {
	switch log := found.Log(n); {
	case n.Foreign:
		return "in another cluster, " + n.Cluster()
	case n.Report == nil && n.EtcdAnswers:
		return "etcd runs with no quorum, but " + n.Silence
	case n.Report == nil && slices.Contains(d.stopped, n.Name):
		return "no answer; off, by --stopped"
	case n.Report == nil:
		return n.Silence
	case log == nil && n.Report.Log != nil:
		return "the data of the cluster " + n.Report.ClusterID
	case log == nil:
		return n.Report.NoLog
	case log.Damage != "":
		return fmt.Sprintf("revision %d, but %s", log.Revision, log.Damage)
	default:
		return fmt.Sprintf("a log up to entry %d of term %d, with revision %d or later", log.Index, log.Term, log.Revision)
	}
}

func (d *recoveryDialog) Confirm(found survey.Survey, choice survey.Choice) error {
	d.progress.pause()
	out, from := d.cmd.OutOrStdout(), choice.Source
	if from.Kind == survey.FromLog {
		say(out, "The cluster %s has no quorum. The most complete data is %s.", found.ClusterID, from)
	} else {
		say(out, "The cluster %s has no quorum. The most complete data is %s, at %s.", found.ClusterID, from, describePoint(from.Revision, from.Time))
	}
	if choice.MayReturn {
		say(out, "Enough members have their data for a quorum. If you can start their etcd and connect them, do that instead.")
	}
	say(out, "What may be lost:")
	for _, loss := range losses(found, choice) {
		say(out, "  - %s", loss)
	}

	reached, running := []string{found.Nodes[0].Name}, []string{}
	for _, n := range found.Nodes[1:] {
		if n.IsReached() {
			reached = append(reached, n.Name)
		} else if !n.Foreign && (n.EtcdAnswers || n.StopFault != "") {
			running = append(running, n.Name)
		}
	}
	say(out, "What will be done:")
	say(out, "  1. etcd and the API server stop on %s. The old data stays on each node, in before-restore-*.", strings.Join(reached, ", "))
	say(out, "  2. A new cluster starts on %s, as its only member.", reached[0])
	say(out, "  3. Every other node gives up the old cluster as soon as it can be reached, and joins the new one.")
	if len(running) > 0 {
		say(out, "No agent stops %s. Stop etcd and the API server there yourself, since that API server would serve the old cluster's cache.", strings.Join(running, ", "))
	}
	if d.yes {
		return nil
	}
	if d.answers == nil {
		d.answers = bufio.NewReader(d.cmd.InOrStdin())
	}
	return ask(d.cmd, d.answers, "Replace the cluster "+found.ClusterID+"?", "--yes")
}

// losses says which writes the new cluster may lack.
func losses(found survey.Survey, choice survey.Choice) (lines []string) {
	from, backup := choice.Source, found.Backup
	switch {
	case choice.Complete:
		lines = append(lines, "No acknowledged write, because every quorum includes a member whose log was read.")
	case from.Kind == survey.FromLog:
		lines = append(lines, "Writes that only the other members had. They could acknowledge writes without "+from.Node.Name+", and nothing here shows how many.")
	default:
		lines = append(lines, "Every write since that point.")
	}
	reach := from.Revision
	if from.Kind == survey.FromLog {
		reach = found.Log(from.Node).Reach
	}
	if highest := found.HighestRevision(); highest > reach && from.ClusterID == found.ClusterID {
		lines = append(lines, fmt.Sprintf("The cluster had reached revision %d, so at least %s made that this data lacks.", highest, revisionsWere(highest-reach)))
	}
	if from.ClusterID != "" && from.ClusterID != found.ClusterID {
		lines = append(lines, fmt.Sprintf("Every write of this cluster, because the data is from the earlier cluster %s.", from.ClusterID))
	}
	if backup != nil && backup.Fault != "" {
		lines = append(lines, fmt.Sprintf("Any newer write in the backups in %s, which cannot be read: %s. Their keys go in --credentials-dir and --identity.", backup.Source, backup.Fault))
	}
	if from.Kind == survey.FromLog {
		lines = append(lines, "On the other hand, a write that timed out may take effect after all.")
	}
	return lines
}

// ask returns an error unless the person answers yes. instead is the flag that skips the question.
func ask(cmd *cobra.Command, answers *bufio.Reader, question, instead string) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", printable(question))
	// A read cannot be interrupted.
	typed := make(chan string, 1)
	go func() {
		line, _ := answers.ReadString('\n') // the end of the input is no answer
		typed <- line
	}()
	select {
	case <-cmd.Context().Done():
		fmt.Fprintln(cmd.ErrOrStderr())
		return context.Cause(cmd.Context())
	case line := <-typed:
		switch answer := strings.ToLower(strings.TrimSpace(line)); {
		case answer == "y" || answer == "yes":
			return nil
		case line == "":
			fmt.Fprintln(cmd.ErrOrStderr())
			return fmt.Errorf("there was no answer; to go on without the question, add %s", instead)
		default:
			return errors.New("the answer was not yes, so the cluster stays as it is")
		}
	}
}

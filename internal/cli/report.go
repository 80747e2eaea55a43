package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
)

func printReport(out io.Writer, format string, stages []rehearsal.Stage) error {
	if format == "json" {
		return printJSON(out, map[string][]rehearsal.Stage{"stages": append([]rehearsal.Stage{}, stages...)})
	}
	if len(stages) == 0 {
		return nil
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSTAGE\tOUTCOME\tTIME\tSTEPS\tELECTIONS\tMEMBERS\tACKNOWLEDGED\tFAILED\tLOST\tLONGEST PAUSE")
	for _, stage := range stages {
		lost := "unknown"
		if stage.Writes.ReadBack {
			lost = fmt.Sprint(stage.Writes.Lost)
		}
		fmt.Fprintf(table, "%s\t%s\t%.1fs\t%d\t%d\t%s\t%d\t%d\t%s\t%d ms\n", printable(stage.Source), stage.Outcome, stage.Seconds,
			len(stage.Steps), stage.Elections, describeMembers(stage.Members),
			stage.Writes.Acknowledged, stage.Writes.Failed, lost, stage.Writes.LongestPauseMs)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "\n%s\n", printable(verdict(stages)))
	return err
}

func verdict(stages []rehearsal.Stage) string {
	last := stages[len(stages)-1]
	switch {
	case last.Writes.Lost > 0:
		return fmt.Sprintf("%s: %d acknowledged writes were lost.", last.Source, last.Writes.Lost)
	case last.Outcome != rehearsal.Ready:
		return fmt.Sprintf("%s: %s, %s: %s", last.Source, last.Outcome, last.Reason, last.Message)
	case last.Writes.Refusal != "":
		return fmt.Sprintf("%s: the cluster matches the plan, but etcd accepts no writes: %s", last.Source, last.Writes.Refusal)
	case !last.Writes.ReadBack && last.Passed():
		return last.Source + ": the cluster is stopped, so its writes were not read back."
	case !last.Writes.ReadBack:
		return last.Source + ": no member answered when the writes were read back."
	}
	acknowledged, givenUp := 0, 0
	for _, stage := range stages {
		acknowledged, givenUp = acknowledged+stage.Writes.Acknowledged, givenUp+stage.Writes.GivenUp
	}
	if givenUp > 0 {
		return fmt.Sprintf("The recovery gave up %d acknowledged writes from after its point. The other %d were read back; none was lost.", givenUp, acknowledged-givenUp)
	}
	return fmt.Sprintf("All %d acknowledged writes were read back; none was lost.", acknowledged)
}

// describeMembers gives "3 on 3.6.17", or "2 on 3.7.4, 1 on 3.6.17".
func describeMembers(members []rehearsal.Member) string {
	var versions, parts []string
	counts := map[string]int{}
	for _, member := range members {
		if counts[member.Version]++; counts[member.Version] == 1 {
			versions = append(versions, member.Version)
		}
	}
	for _, version := range versions {
		parts = append(parts, fmt.Sprintf("%d on %s", counts[version], version))
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli"
)

const cliPage = "docs/reference/cli.md"

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z][-a-z]*) `)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[-\w]+)`)
	// pageFlag matches a flag at the start of a code span, as in `--base REF`.
	pageFlag     = regexp.MustCompile("`(--?[a-zA-Z][-a-z]*)[ `]")
	flagRowStart = regexp.MustCompile("(?m)^\\| `-[^|]*")
)

// helpOf returns the subcommands and the flags that a command's help lists.
func helpOf(t *testing.T, command ...string) (subcommands, flags []string) {
	t.Helper()
	var help strings.Builder
	if code := cli.Run(t.Context(), slices.Concat(command, []string{"--help"}), strings.NewReader(""), &help, &help); code != 0 {
		t.Fatalf("etcdplan %v --help: exit %d\n%s", command, code, &help)
	}
	_, usage, _ := strings.Cut(help.String(), "\nUsage:\n")
	for paragraph := range strings.SplitSeq(usage, "\n\n") {
		switch title, list, _ := strings.Cut(paragraph, "\n"); {
		case strings.HasSuffix(title, "Flags:"):
			flags = append(flags, captures(helpFlag, list)...)
		case strings.HasSuffix(title, ":") && title != "Examples:" && title != "Aliases:":
			subcommands = append(subcommands, captures(helpCommand, list)...)
		}
	}
	if !slices.Contains(flags, "--help") {
		t.Fatalf("found no flags in the help of %v:\n%s", command, &help)
	}
	return subcommands, flags
}

// captures lists every group that is not empty, of every match.
func captures(pattern *regexp.Regexp, text string) []string {
	var found []string
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1:]...)
	}
	return slices.DeleteFunc(found, func(group string) bool { return group == "" })
}

// Each command has a section. Its flags are in a table there, or in a shared section that it links to.
func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	parts := strings.Split(string(read(t, cliPage)), "\n## ")
	introduction, sections := parts[0], map[string]string{}
	for _, part := range parts[1:] {
		title, text, _ := strings.Cut(part, "\n")
		sections["#"+anchorOf(title)] = text
	}

	commands, rootFlags := helpOf(t)
	if len(commands) < 10 {
		t.Fatalf("found only the commands %v", commands)
	}
	for _, flag := range rootFlags {
		if !slices.Contains(captures(pageFlag, introduction), flag) {
			t.Errorf("the introduction of %s does not name %s", cliPage, flag)
		}
	}

	for _, command := range commands {
		section, found := sections["#etcdplan-"+command]
		if !found {
			t.Errorf("%s has no section for etcdplan %s", cliPage, command)
			continue
		}
		subcommands, flags := helpOf(t, command)
		for _, subcommand := range subcommands {
			if !strings.Contains(section, "`"+subcommand+"`") {
				t.Errorf("%s does not name etcdplan %s %s", cliPage, command, subcommand)
			}
			_, more := helpOf(t, command, subcommand)
			flags = append(flags, more...)
		}
		flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == "-h" || flag == "--help" })

		for _, target := range linksIn(section) {
			if !strings.HasPrefix(target, "#etcdplan-") {
				section += sections[target]
			}
		}
		documented := captures(pageFlag, strings.Join(flagRowStart.FindAllString(section, -1), "\n"))
		slices.Sort(documented)
		slices.Sort(flags)
		if flags = slices.Compact(flags); !slices.Equal(documented, flags) {
			t.Errorf("for etcdplan %s, %s lists\n%v\nand the flags are\n%v", command, cliPage, documented, flags)
		}
	}
}

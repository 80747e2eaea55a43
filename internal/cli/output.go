package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// outputFormat is the value of --output, for a command that prints text or JSON.
type outputFormat string

func addOutputFlag(cmd *cobra.Command) *outputFormat {
	format := new(outputFormat("text"))
	cmd.Flags().VarP(format, "output", "o", "the output `FORMAT`: text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return format
}

func (f *outputFormat) String() string { return string(*f) }
func (*outputFormat) Type() string     { return "string" }
func (f *outputFormat) isJSON() bool   { return *f == "json" }

func (f *outputFormat) Set(text string) error {
	if text != "text" && text != "json" {
		return fmt.Errorf("%q is not text or json", text)
	}
	*f = outputFormat(text)
	return nil
}

func printJSON(out io.Writer, document any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

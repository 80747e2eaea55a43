package cli

import (
	"iter"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// completeFromKubeconfig offers the names for --context, --cluster or --user.
func (c *cluster) completeFromKubeconfig(flag string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) (offers []string, _ cobra.ShellCompDirective) {
		config, _ := c.loader().RawConfig() // a broken kubeconfig offers no names
		names := map[string]iter.Seq[string]{"context": maps.Keys(config.Contexts), "cluster": maps.Keys(config.Clusters), "user": maps.Keys(config.AuthInfos)}
		for _, name := range slices.Sorted(names[flag]) {
			offers = append(offers, printable(name))
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// offerNoFiles stops the shell from offering file names for flags whose values are not paths.
func offerNoFiles(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.NoFileCompletions) // the flag exists, and has no completion yet
	}
}

// completeFromPlans offers the words of each plan in the selected cluster and namespace.
func (c *cluster) completeFromPlans(words func(v1.EtcdLifecyclePlan) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (offers []string, _ cobra.ShellCompDirective) {
		plans, err := c.plans(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		found, _ := c.candidates(cmd.Context(), plans) // a completion cannot show an error
		for _, plan := range found {
			for _, word := range words(plan) {
				offers = append(offers, printable(word))
			}
		}
		slices.Sort(offers)
		return slices.Compact(offers), cobra.ShellCompDirectiveNoFileComp
	}
}

func planName(plan v1.EtcdLifecyclePlan) []string      { return []string{plan.Name} }
func planNamespace(plan v1.EtcdLifecyclePlan) []string { return []string{plan.Namespace} }

func memberNames(plan v1.EtcdLifecyclePlan) (names []string) {
	for _, member := range plan.Status.Members {
		names = append(names, member.Name)
	}
	return names
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/redact"
)

const (
	// fieldOwner is the field manager of this command's writes. It differs from kubectl's, because Flux takes over and
	// reverts the fields that kubectl owns.
	fieldOwner          = "etcdplan"
	controllerNamespace = "etcdplan-system"
)

var errNotInstalled = errors.New("this cluster has no " + v1.PlanKind + " CRD; install etcdplan, or choose another cluster with --context")

// cluster holds the flags of every command that acts on a live cluster.
type cluster struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	// namespace and plan are empty unless they were given.
	namespace, plan string
	// given reports whether a flag is on the command line.
	given func(flag string) bool
}

func addClusterFlags(cmd *cobra.Command) *cluster {
	c := &cluster{rules: clientcmd.NewDefaultClientConfigLoadingRules(), given: cmd.Flags().Changed}
	flags := cmd.Flags()
	flags.StringVar(&c.rules.ExplicitPath, "kubeconfig", "", "the kubeconfig `FILE` (default: $KUBECONFIG, or else ~/.kube/config)")
	flags.StringVar(&c.overrides.CurrentContext, "context", "", "the `NAME` of the kubeconfig context to use (default: the current context)")
	flags.StringVar(&c.overrides.Context.Cluster, "cluster", "", "the `NAME` of the kubeconfig cluster to use (default: the context's cluster)")
	flags.StringVar(&c.overrides.Context.AuthInfo, "user", "", "the `NAME` of the kubeconfig user to use (default: the context's user)")
	flags.StringVarP(&c.overrides.ClusterInfo.Server, "server", "s", "", "the API server's `URL` (default: from the kubeconfig)")
	flags.StringVar(&c.overrides.ClusterInfo.CertificateAuthority, "certificate-authority", "", "the `FILE` with the API server's CA (default: from the kubeconfig)")
	flags.StringVar(&c.overrides.AuthInfo.Token, "token", "", "a bearer `TOKEN` to use in place of the user's credentials")
	flags.StringVar(&c.overrides.AuthInfo.Impersonate, "as", "", "a `USER` to impersonate")
	flags.StringArrayVar(&c.overrides.AuthInfo.ImpersonateGroups, "as-group", nil, "a `GROUP` to impersonate; can be repeated")
	flags.StringVar(&c.overrides.Timeout, "request-timeout", "30s", "the `DURATION` that the API server may take to answer")
	for _, flag := range []string{"context", "cluster", "user"} {
		_ = cmd.RegisterFlagCompletionFunc(flag, c.completeFromKubeconfig(flag)) // the flag exists, and has no completion yet
	}
	offerNoFiles(cmd, "server", "token", "as", "as-group", "request-timeout")
	return c
}

// addPlanFlags adds the flags that choose a cluster and an existing plan.
func addPlanFlags(cmd *cobra.Command) *cluster {
	c := addClusterFlags(cmd)
	cmd.Flags().StringVarP(&c.namespace, "namespace", "n", "", "the plan's `NAMESPACE` (default: all namespaces)")
	cmd.Flags().StringVar(&c.plan, "plan", "", "the plan's `NAME` (default: the only plan)")
	_ = cmd.RegisterFlagCompletionFunc("namespace", c.completeFromPlans(planNamespace)) // the flags exist, and have no completion yet
	_ = cmd.RegisterFlagCompletionFunc("plan", c.completeFromPlans(planName))
	return c
}

// takePlanArgument lets the user name the plan in an argument, in place of --plan.
func (c *cluster) takePlanArgument(cmd *cobra.Command) {
	cmd.ValidArgsFunction = c.completeFromPlans(planName)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
		case len(args) > 1 || args[0] == "" || c.plan != "":
			return usageError(cmd, errors.New("name one plan, or none"))
		default:
			c.plan = args[0]
		}
		return nil
	}
}

func (c *cluster) check(cmd *cobra.Command) error {
	if problems := validation.IsDNS1123Label(c.namespace); len(problems) > 0 && cmd.Flags().Changed("namespace") {
		return usageError(cmd, fmt.Errorf("--namespace: %s", strings.Join(problems, "; ")))
	}
	return nil
}

func (c *cluster) loader() clientcmd.ClientConfig {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides)
}

func (c *cluster) config() (*rest.Config, error) { return c.loader().ClientConfig() }

// plans returns a client for plans, and for their EtcdMembers and Secrets.
func (c *cluster) plans(cmd *cobra.Command) (client.Client, error) {
	if err := c.check(cmd); err != nil {
		return nil, err
	}
	config, err := c.config()
	if err != nil {
		return nil, fmt.Errorf("reading the cluster: %w", err)
	}
	// A fixed mapper avoids discovery, which cannot be interrupted.
	mapper := apimeta.NewDefaultRESTMapper(nil)
	mapper.Add(v1.GroupVersion.WithKind(v1.PlanKind), apimeta.RESTScopeNamespace)
	mapper.Add(v1.GroupVersion.WithKind("EtcdMember"), apimeta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Secret"), apimeta.RESTScopeNamespace)
	return client.New(config, client.Options{Scheme: kube.Scheme(), Mapper: mapper, FieldOwner: fieldOwner})
}

// candidates lists the plans in --namespace, or without that flag, in all namespaces. If the user may not list all
// namespaces, it tries the context's namespace, and then the controller's.
func (c *cluster) candidates(ctx context.Context, plans client.Reader) ([]v1.EtcdLifecyclePlan, error) {
	var list v1.EtcdLifecyclePlanList
	err := plans.List(ctx, &list, client.InNamespace(c.namespace))
	if c.namespace == "" {
		own, _, _ := c.loader().Namespace() // the configuration has been loaded before
		for _, namespace := range []string{own, controllerNamespace} {
			if apierrors.IsForbidden(err) {
				err = plans.List(ctx, &list, client.InNamespace(namespace))
			}
		}
	}
	if apierrors.IsNotFound(err) {
		return nil, errNotInstalled
	} else if err != nil {
		return nil, fmt.Errorf("reading the plans: %w", err)
	}
	return list.Items, nil
}

// findPlan reads the plan that the flags select. It fails if they select several plans.
func (c *cluster) findPlan(ctx context.Context, plans client.Reader) (plan *v1.EtcdLifecyclePlan, err error) {
	err = c.failFast(ctx, func(ctx context.Context) error {
		plan, err = c.onlyPlan(ctx, plans)
		return err
	})
	return plan, err
}

func (c *cluster) onlyPlan(ctx context.Context, plans client.Reader) (*v1.EtcdLifecyclePlan, error) {
	if c.plan != "" && c.namespace != "" {
		plan := &v1.EtcdLifecyclePlan{}
		if err := plans.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: c.plan}, plan); err == nil {
			return plan, nil
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the plan: %w", err)
		}
	}
	all, err := c.candidates(ctx, plans)
	if err != nil {
		return nil, err
	}
	named := slices.DeleteFunc(slices.Clone(all), func(plan v1.EtcdLifecyclePlan) bool { return plan.Name != cmp.Or(c.plan, plan.Name) })
	where := "this cluster"
	if c.namespace != "" {
		where = "the namespace " + c.namespace
	}
	switch {
	case len(all) == 0:
		return nil, fmt.Errorf("%s has no plan; apply a plan, or look elsewhere with --namespace or --context", where)
	case len(named) == 0:
		return nil, fmt.Errorf("%s has no plan %q; it has %s", where, c.plan, planKeys(all))
	case len(named) > 1:
		return nil, fmt.Errorf("%s has the plans %s; choose one with --plan and --namespace", where, planKeys(named))
	default:
		return &named[0], nil
	}
}

func planKeys(plans []v1.EtcdLifecyclePlan) string {
	var keys []string
	for _, plan := range plans {
		keys = append(keys, client.ObjectKeyFromObject(&plan).String())
	}
	return strings.Join(keys, ", ")
}

// statusCommand returns the command line that follows the plan in the same cluster.
func (c *cluster) statusCommand(plan *v1.EtcdLifecyclePlan) string {
	command := "etcdplan status " + plan.Name + " -n " + plan.Namespace
	for _, word := range c.targetFlags() {
		command += " " + shellWord(word)
	}
	return command + " --watch"
}

// targetFlags returns the flags that lead another command, or kubectl, to the same cluster as the same user. They hold no
// token and no password.
func (c *cluster) targetFlags() (flags []string) {
	add := func(flag, value string) {
		if value != "" {
			flags = append(flags, flag, value)
		}
	}
	add("--kubeconfig", c.rules.ExplicitPath)
	add("--context", c.overrides.CurrentContext)
	add("--cluster", c.overrides.Context.Cluster)
	add("--user", c.overrides.Context.AuthInfo)
	add("--server", redact.Value(c.overrides.ClusterInfo.Server))
	add("--certificate-authority", c.overrides.ClusterInfo.CertificateAuthority)
	if c.overrides.AuthInfo.Token != "" {
		add("--token", "TOKEN")
	}
	add("--as", c.overrides.AuthInfo.Impersonate)
	for _, group := range c.overrides.AuthInfo.ImpersonateGroups {
		add("--as-group", group)
	}
	return flags
}

package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
)

// fieldOwner is not kubectl's, whose fields Flux takes over and reverts.
const fieldOwner = "etcdplan"

// cluster holds the flags of every command that acts on a live cluster.
type cluster struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	namespace string
}

func addClusterFlags(cmd *cobra.Command) *cluster {
	c := &cluster{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags := cmd.Flags()
	flags.StringVar(&c.rules.ExplicitPath, "kubeconfig", "", "the kubeconfig file, if not the usual one")
	flags.StringVar(&c.overrides.CurrentContext, "context", "", "the kubeconfig's context, if not the current one")
	flags.StringVar(&c.overrides.Timeout, "request-timeout", "30s", "the time for the API server to answer")
	flags.StringVarP(&c.namespace, "namespace", "n", "etcdplan-system", "the plan's namespace, which must be the controller's")
	return c
}

func (c *cluster) check(cmd *cobra.Command) error {
	if problems := validation.IsDNS1123Label(c.namespace); len(problems) > 0 {
		return usageError(cmd, fmt.Errorf("--namespace: %s", strings.Join(problems, "; ")))
	}
	return nil
}

func (c *cluster) config() (*rest.Config, error) {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides).ClientConfig()
}

// plans returns a client for the plans in the namespace.
func (c *cluster) plans() (client.Client, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	// Discovery cannot be interrupted, and one kind does not need it.
	mapper := apimeta.NewDefaultRESTMapper(nil)
	mapper.Add(v1.GroupVersion.WithKind(v1.PlanKind), apimeta.RESTScopeNamespace)
	return client.New(config, client.Options{Scheme: kube.Scheme(), Mapper: mapper, FieldOwner: fieldOwner})
}

// findPlan reads the named plan or, with no name, the only one in the namespace.
func (c *cluster) findPlan(ctx context.Context, plans client.Reader, name string) (*v1.EtcdLifecyclePlan, error) {
	if name != "" {
		plan := &v1.EtcdLifecyclePlan{}
		if err := plans.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, plan); err == nil {
			return plan, nil
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("reading the plan: %w", err)
		}
	}

	var list v1.EtcdLifecyclePlanList
	err := plans.List(ctx, &list, client.InNamespace(c.namespace))
	var names []string
	for _, plan := range list.Items {
		names = append(names, plan.Name)
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("this cluster serves no %s; install etcdplan, or choose another cluster with --context", v1.PlanKind)
	case err != nil:
		return nil, fmt.Errorf("reading the plans: %w", err)
	case len(names) == 0:
		return nil, fmt.Errorf("the namespace %s has no plan; choose another with --namespace", c.namespace)
	case name != "":
		return nil, fmt.Errorf("the namespace %s has no plan %q; it has %s", c.namespace, name, strings.Join(names, ", "))
	case len(names) > 1:
		return nil, fmt.Errorf("the namespace %s has the plans %s; choose one with --plan", c.namespace, strings.Join(names, ", "))
	default:
		return &list.Items[0], nil
	}
}

// kubectl begins a command that reaches the same cluster and namespace.
func (c *cluster) kubectl() string {
	command := "kubectl"
	if c.rules.ExplicitPath != "" {
		command += " --kubeconfig " + shellWord(c.rules.ExplicitPath)
	}
	if c.overrides.CurrentContext != "" {
		command += " --context " + shellWord(c.overrides.CurrentContext)
	}
	return command + " -n " + c.namespace
}

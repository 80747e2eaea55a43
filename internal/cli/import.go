package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/etcdplan/etcdplan/internal/kubeadm"
	"github.com/etcdplan/etcdplan/internal/version"
)

func newImportCommand() *cobra.Command {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	var name, namespace, etcdVersion string
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Print the plan that describes a running kubeadm cluster",
		Long: `Print the plan that describes a running kubeadm cluster. It only reads, and needs
nothing installed. Applying the plan restarts nothing.`,
		Example: "  etcdplan import > control-plane.yaml",
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the kubeconfig file, if not the usual one")
	flags.StringVar(&overrides.CurrentContext, "context", "", "the kubeconfig's context, if not the current one")
	flags.StringVar(&overrides.Timeout, "request-timeout", "30s", "the time for the API server to answer")
	flags.StringVar(&name, "name", "control-plane", "the plan's name")
	flags.StringVarP(&namespace, "namespace", "n", "etcdplan-system", "the plan's namespace, which must be the controller's")
	flags.StringVar(&etcdVersion, "etcd-version", "", "the version that runs, where an image's tag does not say")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if problems := validation.IsDNS1035Label(name); len(problems) > 0 {
			return usageError(cmd, fmt.Errorf("--name: %s", strings.Join(problems, "; ")))
		}
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return usageError(cmd, fmt.Errorf("--namespace: %s", strings.Join(problems, "; ")))
		}
		if etcdVersion != "" && strings.TrimPrefix(etcdVersion, "v") != version.Of(etcdVersion).String() {
			return usageError(cmd, fmt.Errorf("--etcd-version: %q is not a version with three parts, such as 3.6.17", etcdVersion))
		}
		pods, err := controlPlanePods(cmd, clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides))
		if err != nil {
			return fmt.Errorf("reading the cluster: %w", err)
		}

		described, err := kubeadm.Describe(pods, version.Of(etcdVersion))
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "etcdplan:", printable(err.Error()))
			return errPlan
		}
		described.Name, described.Namespace = name, namespace
		plan, err := described.Plan()
		if err == nil {
			_, err = cmd.OutOrStdout().Write(plan)
		}
		return err
	}
	return cmd
}

// controlPlanePods looks in every namespace, since another tool's etcd may be in any.
func controlPlanePods(cmd *cobra.Command, kubeconfig clientcmd.ClientConfig) ([]corev1.Pod, error) {
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, err := core.Nodes().List(cmd.Context(), metav1.ListOptions{LabelSelector: kubeadm.ControlPlaneLabel})
	if err != nil {
		return nil, err
	}
	var pods []corev1.Pod
	for _, node := range nodes.Items {
		onNode, err := core.Pods("").List(cmd.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return nil, err
		}
		pods = append(pods, onNode.Items...)
	}
	return pods, nil
}

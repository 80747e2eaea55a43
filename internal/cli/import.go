package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

func newImportCommand() *cobra.Command {
	var name, etcdVersion string
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Print the plan that describes a running kubeadm cluster",
		Long: `Print the plan that describes the etcd of a running kubeadm cluster. The command
only reads, and works before the controller is installed.

Applying the plan can restart members. For example, a member that runs from
another tool's manifest is restarted once. Read the comment above the plan before
you apply it: the comment names the members that will restart, and any flags that
the agent needs first.

Exit codes:
  0  The plan was printed.
  1  No plan can describe the members.
  2  The command line is wrong, or the cluster cannot be read.`,
		Example: "  etcdplan import > plan.yaml",
		Args:    cobra.NoArgs,
	}
	live := addClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&live.namespace, "namespace", "n", controllerNamespace, "the plan's `NAMESPACE`, which must be the controller's namespace")
	flags.StringVar(&name, "name", "control-plane", "the plan's `NAME`")
	flags.StringVar(&etcdVersion, "etcd-version", "", "the `VERSION` of etcd that runs, if an image's tag does not name it")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if problems := validation.IsDNS1035Label(name); len(problems) > 0 {
			return usageError(cmd, fmt.Errorf("--name: %s", strings.Join(problems, "; ")))
		}
		if err := live.check(cmd); err != nil {
			return err
		}
		if etcdVersion != "" && strings.TrimPrefix(etcdVersion, "v") != version.Of(etcdVersion).String() {
			return usageError(cmd, fmt.Errorf("--etcd-version: %q is not a version with three parts, such as 3.6.17", etcdVersion))
		}
		var found *controlPlane
		err := live.failFast(cmd.Context(), func(ctx context.Context) (err error) {
			found, err = readControlPlane(ctx, live)
			return err
		})
		if err != nil {
			return fmt.Errorf("reading the cluster: %w", err)
		}

		described, err := kubeadm.Describe(found.nodes, found.pods, found.config, version.Of(etcdVersion))
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "etcdplan:", printable(err.Error()))
			return errPlan
		}
		described.Name, described.Namespace = name, live.namespace
		described.Warnings = append(described.Warnings, found.warnings...)
		// The plan usually goes straight to a file, so its warnings are also printed on standard error.
		for _, dir := range described.Dirs {
			fmt.Fprintf(cmd.ErrOrStderr(), "etcdplan: the agent needs --%s=%s; the comment above the plan has the patch\n", dir.Flag, printable(dir.Path))
		}
		for _, warning := range described.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "etcdplan: warning:", printable(warning))
		}
		plan, err := described.Plan()
		if err == nil {
			_, err = cmd.OutOrStdout().Write(plan)
		}
		return err
	}
	return cmd
}

type controlPlane struct {
	nodes    []corev1.Node
	pods     []corev1.Pod
	config   *kubeadm.Config
	warnings []string
}

// readControlPlane reads the control-plane nodes, their pods, and kubeadm's configuration. It lists pods in every
// namespace, because another tool's etcd may run in any namespace.
func readControlPlane(ctx context.Context, live *cluster) (*controlPlane, error) {
	config, err := live.config()
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, err := core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: kubeadm.ControlPlaneLabel})
	if err != nil {
		return nil, err
	}
	found := &controlPlane{nodes: nodes.Items, config: &kubeadm.Config{}}
	for _, node := range nodes.Items {
		onNode, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return nil, err
		}
		found.pods = append(found.pods, onNode.Items...)
	}

	switch configMap, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, kubeadm.ConfigMap, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		found.warnings = []string{"you may not read the ConfigMap " + kubeadm.ConfigMap + ", so the settings for nodes that join later were not checked"}
	case err != nil:
		return nil, err
	default:
		if found.config, err = kubeadm.Read(configMap); err != nil {
			return nil, fmt.Errorf("the ConfigMap %s: %w", kubeadm.ConfigMap, err)
		}
	}
	return found, nil
}

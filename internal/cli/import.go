package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdplan/etcdplan/internal/kubeadm"
	"github.com/etcdplan/etcdplan/internal/version"
)

func newImportCommand() *cobra.Command {
	var name, etcdVersion string
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Print the plan that describes a running kubeadm cluster",
		Long: `Print the plan that describes a running kubeadm cluster. It only reads, and needs
nothing installed. Applying the plan restarts nothing.`,
		Example: "  etcdplan import > control-plane.yaml",
		Args:    cobra.NoArgs,
	}
	live := addClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&live.namespace, "namespace", "n", controllerNamespace, "the plan's namespace, which must be the controller's")
	flags.StringVar(&name, "name", "control-plane", "the plan's name")
	flags.StringVar(&etcdVersion, "etcd-version", "", "the version that runs, where an image's tag does not say")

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
		nodes, pods, err := controlPlane(cmd, live)
		if err != nil {
			return fmt.Errorf("reading the cluster: %w", err)
		}

		described, err := kubeadm.Describe(pods, version.Of(etcdVersion))
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "etcdplan:", printable(err.Error()))
			return errPlan
		}
		described.Name, described.Namespace = name, live.namespace
		described.ExternalMembership = kubeadm.MembershipOwner(nodes) != ""
		plan, err := described.Plan()
		if err == nil {
			_, err = cmd.OutOrStdout().Write(plan)
		}
		return err
	}
	return cmd
}

// controlPlane looks for pods in every namespace, since another tool's etcd may be in any.
func controlPlane(cmd *cobra.Command, live *cluster) ([]corev1.Node, []corev1.Pod, error) {
	config, err := live.config()
	if err != nil {
		return nil, nil, err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	nodes, err := core.Nodes().List(cmd.Context(), metav1.ListOptions{LabelSelector: kubeadm.ControlPlaneLabel})
	if err != nil {
		return nil, nil, err
	}
	var pods []corev1.Pod
	for _, node := range nodes.Items {
		onNode, err := core.Pods("").List(cmd.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return nil, nil, err
		}
		pods = append(pods, onNode.Items...)
	}
	return nodes.Items, pods, nil
}

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubeversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/config/manager"
	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/kube"
)

// readAPI reads the plans, the installation and the nodes. It returns nil if the control plane's etcd is not to be checked.
func (e *examiner) readAPI(ctx context.Context, plans client.Reader, monitor *controllerMonitor) (found *controlPlane, err error) {
	api := &doctor.API{Target: e.targetFlags()}
	if api.Plans, err = e.readPlans(ctx, plans, monitor); err != nil {
		return nil, err
	}
	var server kubeversion.Info
	page, err := monitor.api.CoreV1().RESTClient().Get().AbsPath("version").DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the version of Kubernetes: %w", err)
	}
	_ = json.Unmarshal(page, &server) // the version is then unknown
	api.Kubernetes = version.Of(server.GitVersion)

	// The owner of a plan in pods may see nothing else.
	switch found, err = e.readPlatform(ctx, monitor.api, api); {
	case apierrors.IsForbidden(err) && len(api.Plans) > 0:
		e.skip(doctor.Controller, "", "only the plans were checked: "+err.Error(), "run the command as the cluster's administrator")
	case err != nil:
		return nil, fmt.Errorf("reading the cluster: %w", err)
	}
	e.facts.API = api
	return found, nil
}

// readPlans reads the plans that the flags select, or else every plan.
func (e *examiner) readPlans(ctx context.Context, reader client.Reader, monitor *controllerMonitor) (plans []doctor.Plan, err error) {
	var all []v1.EtcdLifecyclePlan
	if e.plan != "" {
		plan, err := e.onlyPlan(ctx, reader)
		if err != nil {
			return nil, err
		}
		all = append(all, *plan)
	} else if all, err = e.candidates(ctx, reader); err != nil && !errors.Is(err, errNotInstalled) {
		return nil, err
	} else if len(all) == 0 && e.namespace != "" {
		return nil, fmt.Errorf("the namespace %s has no plan; leave --namespace out to check the whole cluster", e.namespace)
	}

	// As in status, a report is stale only if the next renewal of the Lease does not say otherwise.
	for end := time.Now().Add(renewalWait); len(all) > 0; {
		verdictOn, err := monitor.readJudge(ctx)
		if err != nil {
			return nil, err
		}
		mayClear := false
		plans = plans[:0]
		for i := range all {
			verdict := monitor.withAlarms(ctx, &all[i], verdictOn(&all[i]))
			mayClear = mayClear || (verdict.stale != "" && verdict.mayClear)
			plans = append(plans, doctor.Plan{EtcdLifecyclePlan: &all[i], Stale: verdict.stale})
		}
		if !mayClear || time.Now().After(end) {
			break
		}
		if err := pause(ctx, watchInterval/2); err != nil {
			return nil, err
		}
	}
	return plans, nil
}

// readPlatform adds the nodes and the installation to api, and what a first plan would need.
func (e *examiner) readPlatform(ctx context.Context, clients kubernetes.Interface, api *doctor.API) (*controlPlane, error) {
	nodes, err := clients.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	install, err := e.readInstall(ctx, clients)
	if err != nil {
		return nil, err
	}
	api.Nodes, api.Install = nodes.Items, install

	static := slices.IndexFunc(api.Plans, func(p doctor.Plan) bool { return p.Spec.StaticPods != nil })
	onlyPods := e.forPods || (install.Manager != nil && install.Agent == nil) || e.plan != "" || e.namespace != ""
	if static < 0 && onlyPods {
		if len(api.Plans) > 0 {
			return nil, nil
		}
		classes, err := clients.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
		if err == nil {
			api.ForPods = &doctor.ForPods{StorageClasses: classes.Items}
		}
		return nil, err
	}

	found, err := readControlPlane(ctx, e.cluster)
	if err != nil {
		return nil, err
	}
	api.ControlPlanePods = found.pods
	if static >= 0 && api.Plans[static].Status.ClusterID != "" {
		return found, nil
	}
	for _, warning := range found.warnings {
		e.skip(doctor.Paths, "", warning, "run the command as the cluster's administrator")
	}
	controller := install.Manager
	if controller == nil {
		controller = &appsv1.Deployment{}
		if err := yaml.Unmarshal(manager.Deployment, controller); err != nil {
			return nil, err
		}
	}
	api.Adoption = &doctor.Adoption{
		Nodes: found.nodes, Pods: found.pods, Config: found.config, Untagged: version.Of(e.etcdVersion), Tolerations: controller.Spec.Template.Spec.Tolerations,
	}
	return found, nil
}

func (e *examiner) readInstall(ctx context.Context, clients kubernetes.Interface) (*doctor.Install, error) {
	install := &doctor.Install{Namespace: e.managerNamespace}
	ofComponent := func(name string) metav1.ListOptions {
		return metav1.ListOptions{LabelSelector: labels.FormatLabels(kube.Component(name))}
	}
	deployments, err := clients.AppsV1().Deployments(install.Namespace).List(ctx, ofComponent("manager"))
	if err != nil {
		return nil, err
	} else if len(deployments.Items) > 0 {
		install.Manager = &deployments.Items[0]
	}
	daemonSets, err := clients.AppsV1().DaemonSets(install.Namespace).List(ctx, ofComponent("agent"))
	if err != nil {
		return nil, err
	} else if len(daemonSets.Items) > 0 {
		install.Agent = &daemonSets.Items[0]
		install.AgentFlags = flagsIn(install.Agent.Spec.Template.Spec.Containers[0].Args)
	}
	for component, into := range map[string]*[]corev1.Pod{"manager": &install.Managers, "agent": &install.Agents} {
		pods, err := clients.CoreV1().Pods(install.Namespace).List(ctx, ofComponent(component))
		if err != nil {
			return nil, err
		}
		*into = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		})
	}
	return install, nil
}

package bugreport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// requests is how many requests run at once.
	requests = 8

	ownGroup     = "/apis/etcdplan.dev/v1alpha1"
	coreGroup    = "/api/v1"
	ownLabel     = "app.kubernetes.io/name=etcdplan"
	controlPlane = "node-role.kubernetes.io/control-plane"
)

// ErrNoSuchPlan is the error for a plan or a namespace that selects nothing.
var ErrNoSuchPlan = errors.New("found no such plan")

// workloads maps the resources that run etcd and etcdplan to their API groups.
var workloads = map[string]string{
	"pods": coreGroup, "services": coreGroup, "persistentvolumeclaims": coreGroup, "jobs": "/apis/batch/v1",
	"deployments": "/apis/apps/v1", "daemonsets": "/apis/apps/v1", "statefulsets": "/apis/apps/v1", "poddisruptionbudgets": "/apis/policy/v1",
}

// Cluster says what to read through an API server.
type Cluster struct {
	API rest.Interface
	// Namespace and Plan choose the plans. Each may be empty.
	Namespace, Plan  string
	ManagerNamespace string
	// Fallbacks are the namespaces to search for plans if the user may not list all namespaces.
	Fallbacks []string
	// FailFast runs the first reads, and ends them early if the API server turns out to be unable to answer.
	FailFast func(context.Context, func(context.Context) error) error
}

// clusterReader reads objects as plain JSON, so that it works with the resources of any release.
type clusterReader struct {
	Cluster
	report *Report
	// pods are the pods whose logs and metrics are wanted, by namespace and name. The report's lock guards them.
	pods map[string]unstructured.Unstructured
}

// ReadCluster adds what the API server has. It records each part that it cannot read, and goes on. It returns an error
// only if the API server does not answer, or if the chosen plan does not exist.
func (r *Report) ReadCluster(ctx context.Context, cluster Cluster) error {
	c := &clusterReader{Cluster: cluster, report: r, pods: map[string]unstructured.Unstructured{}}
	var version object
	var plans map[string][]string
	var hasControlPlane bool
	err := c.FailFast(ctx, func(ctx context.Context) (err error) {
		if version, err = c.get(ctx, c.API.Get().AbsPath("version")); err == nil {
			plans, hasControlPlane, err = c.readPlans(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	r.addObject("cluster/version.yaml", version)

	var reading errgroup.Group
	reading.SetLimit(requests)
	read := func(group, namespace, resource string, selectors []string, wanted func(unstructured.Unstructured) bool) {
		reading.Go(func() error {
			c.read(ctx, group, namespace, resource, selectors, wanted)
			return nil
		})
	}
	ofPlans := strings.TrimSuffix(v1.ClusterLabel+"="+c.Plan, "=")
	if plans[c.ManagerNamespace] == nil {
		plans[c.ManagerNamespace] = []string{}
	}
	for namespace, names := range plans {
		selectors := []string{ofPlans}
		if namespace == c.ManagerNamespace {
			selectors, names = append(selectors, ownLabel), append(names, "etcdplan")
		}
		for resource, group := range workloads {
			read(group, namespace, resource, selectors, nil)
		}
		// A member that has lost its label is still of interest, and on a control plane it is named after its node.
		read(ownGroup, namespace, "etcdmembers", nil, func(member unstructured.Unstructured) bool {
			return c.Plan == "" || cmp.Or(member.GetLabels()[v1.ClusterLabel], c.Plan) == c.Plan
		})
		read(coreGroup, namespace, "events", nil, isAbout(names...))
	}
	read("/apis/coordination.k8s.io/v1", c.ManagerNamespace, "leases", nil, func(lease unstructured.Unstructured) bool {
		return strings.HasPrefix(lease.GetName(), "etcdplan")
	})
	if hasControlPlane {
		read(coreGroup, "", "nodes", []string{controlPlane}, nil)
		if plans[metav1.NamespaceSystem] == nil {
			read(coreGroup, metav1.NamespaceSystem, "events", nil, isAbout("etcd", "etcdplan", "kube-apiserver"))
		}
		reading.Go(func() error {
			c.readAs(ctx, "cluster/kube-system/static-pods.yaml", coreGroup, metav1.NamespaceSystem, "pods", []string{"component in (etcd, kube-apiserver)"}, nil)
			return nil
		})
	}
	_ = reading.Wait() // each part records its own error
	c.readPods(ctx)
	return ctx.Err()
}

// readPlans adds the chosen plans and journals, and returns their names by namespace. A journal outlives its plan.
func (c *clusterReader) readPlans(ctx context.Context) (plans map[string][]string, hasControlPlane bool, err error) {
	plans, complete := map[string][]string{}, true
	for _, resource := range []string{"etcdlifecycleplans", "etcdjournals"} {
		items, err := c.list(ctx, ownGroup, c.Namespace, resource, "")
		if apierrors.IsForbidden(err) && c.Namespace == "" {
			for _, namespace := range slices.Compact(c.Fallbacks) {
				some, _ := c.list(ctx, ownGroup, namespace, resource, "") // the first error is reported
				items = append(items, some...)
			}
		}
		if _, answered := errors.AsType[*apierrors.StatusError](err); err != nil && (!answered || apierrors.IsUnauthorized(err)) {
			return nil, false, err
		} else if err != nil {
			complete = false
			c.report.Miss(resource, err)
		}

		byNamespace := map[string][]any{}
		for _, item := range items {
			if namespace, name := item.GetNamespace(), item.GetName(); name == cmp.Or(c.Plan, name) {
				byNamespace[namespace], plans[namespace] = append(byNamespace[namespace], item.Object), append(plans[namespace], name)
				hasControlPlane = hasControlPlane || namespace == c.ManagerNamespace
			}
		}
		for namespace, objects := range byNamespace {
			c.report.addObject(path.Join("cluster", namespace, resource+".yaml"), objects)
		}
	}
	if len(plans) == 0 && complete && (c.Plan != "" || c.Namespace != "") {
		return nil, false, ErrNoSuchPlan
	}
	// With no plan, the trouble may be the install or the adoption of a control plane.
	return plans, hasControlPlane || len(plans) == 0, nil
}

// isAbout selects the Events about objects whose names begin with one of the names. It goes by name, because the object
// may be gone.
func isAbout(names ...string) func(unstructured.Unstructured) bool {
	return func(event unstructured.Unstructured) bool {
		subject, _, _ := unstructured.NestedString(event.Object, "involvedObject", "name")
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(subject+"-", name+"-") })
	}
}

func (c *clusterReader) read(ctx context.Context, group, namespace, resource string, selectors []string, wanted func(unstructured.Unstructured) bool) {
	c.readAs(ctx, path.Join("cluster", namespace, resource+".yaml"), group, namespace, resource, selectors, wanted)
}

// readAs adds a file with the objects that one of the selectors finds, and that are wanted. Either may be nil.
func (c *clusterReader) readAs(ctx context.Context, file, group, namespace, resource string, selectors []string, wanted func(unstructured.Unstructured) bool) {
	if selectors == nil {
		selectors = []string{""}
	}
	found := map[string]unstructured.Unstructured{}
	for _, selector := range selectors {
		items, err := c.list(ctx, group, namespace, resource, selector)
		// A rehearsal's API server has few resources.
		if err != nil && !apierrors.IsNotFound(err) {
			c.report.Miss(file, err)
		}
		for _, item := range items {
			if wanted == nil || wanted(item) {
				found[item.GetCreationTimestamp().UTC().String()+item.GetName()] = item
			}
		}
	}
	var objects []any
	for _, key := range sortedKeys(found) {
		item := found[key]
		// A node's images tell what else runs in the cluster.
		unstructured.RemoveNestedField(item.Object, "status", "images")
		objects = append(objects, item.Object)
		if resource == "pods" {
			c.report.mu.Lock()
			c.pods[path.Join(namespace, item.GetName())] = item
			c.report.mu.Unlock()
		}
	}
	if len(objects) > 0 {
		c.report.addObject(file, objects)
	}
}

func (c *clusterReader) list(ctx context.Context, group, namespace, resource, selector string) (items []unstructured.Unstructured, err error) {
	request := c.API.Get().AbsPath(group).NamespaceIfScoped(namespace, namespace != "").Resource(resource)
	if selector != "" {
		request.Param("labelSelector", selector)
	}
	list, err := c.get(ctx, request)
	listed, _ := list["items"].([]any)
	for _, item := range listed {
		if fields, isObject := item.(object); isObject {
			items = append(items, unstructured.Unstructured{Object: fields})
		}
	}
	return items, err
}

func (*clusterReader) get(ctx context.Context, request *rest.Request) (fields object, err error) {
	result := request.SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // the same error
	if err := decode(string(body), &fields); err != nil {
		return nil, fmt.Errorf("the answer is not JSON: %w", err)
	}
	return fields, nil
}

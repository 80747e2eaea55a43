//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	machinev1 "github.com/openshift/api/machine/v1beta1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

const requestTimeout = 2 * time.Second

func (c *cluster) restConfig(server string) *rest.Config {
	c.t.Helper()
	config := must.Have(clientcmd.BuildConfigFromFlags(server, os.Getenv("KUBECONFIG")))(c.t)
	config.Timeout, config.QPS, config.WarningHandlerWithContext = requestTimeout, -1, rest.NoWarnings{}
	return config
}

func (c *cluster) newClient(config *rest.Config) client.Client {
	c.t.Helper()
	scheme := runtime.NewScheme()
	must.Check(c.t, errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme), machinev1.Install(scheme), clusterv1.AddToScheme(scheme)))
	return must.Have(client.New(config, client.Options{Scheme: scheme}))(c.t)
}

// refused tells an API server's verdict from its absence.
func refused(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsAlreadyExists(err) || meta.IsNoMatchError(err)
}

// tryNodes asks each API server at most once, as a load balancer would, and returns the node of
// the one that answered. Any goroutine may call it.
func (c *cluster) tryNodes(call func(*node) error) (*node, error) {
	nodes := slices.DeleteFunc(c.running(), func(n *node) bool { return n.noAPI.Load() })
	first := max(0, slices.Index(nodes, c.preferred.Load()))
	err := errors.New("no API server is running")
	for _, n := range slices.Concat(nodes[first:], nodes[:first]) {
		if err = call(n); err == nil || refused(err) || apierrors.IsConflict(err) {
			c.preferred.Store(n)
			return n, err
		}
	}
	return nil, err
}

func (c *cluster) tryAPI(call func(context.Context, client.Client) error) error {
	_, err := c.tryNodes(func(n *node) error { return call(context.Background(), n.client) })
	return err
}

// tryGet is for an object that may be missing, and for other goroutines than the test's.
func (c *cluster) tryGet(namespace, name string, object client.Object) error {
	return c.tryAPI(func(ctx context.Context, api client.Client) error {
		return api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	})
}

// isGone returns nil once an API server says that there is no such object.
func (c *cluster) isGone(namespace, name string, object client.Object) error {
	if err := c.tryGet(namespace, name, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	return fmt.Errorf("the %T %s is still there", object, name)
}

// api repeats a call through conflicts and outages, and fails the test if it is refused.
func (c *cluster) api(call func(context.Context, client.Client) error) {
	c.t.Helper()
	c.eventually(func() error {
		c.t.Helper()
		err := c.tryAPI(call)
		if refused(err) {
			c.t.Fatal(err)
		}
		return err
	})
}

func get[T client.Object](c *cluster, namespace, name string, object T) T {
	c.t.Helper()
	c.api(func(ctx context.Context, api client.Client) error {
		return api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	})
	return object
}

func list[T client.ObjectList](c *cluster, objects T, options ...client.ListOption) T {
	c.t.Helper()
	c.api(func(ctx context.Context, api client.Client) error { return api.List(ctx, objects, options...) })
	return objects
}

// tryKubectl waits for an API server that works, and uses that.
func (c *cluster) tryKubectl(input string, arguments ...string) (string, error) {
	c.t.Helper()
	var server *node
	c.eventually(func() (err error) {
		server, err = c.tryNodes((*node).query)
		return err
	})
	return execute(input, slices.Concat([]string{"kubectl", "--server", server.config.Host}, arguments)...)
}

func (c *cluster) kubectl(input string, arguments ...string) string {
	c.t.Helper()
	return must.Have(c.tryKubectl(input, arguments...))(c.t)
}

// query is a read that etcd must answer.
func (n *node) query() error {
	return n.client.Get(context.Background(), client.ObjectKey{Name: "default"}, &corev1.Namespace{})
}

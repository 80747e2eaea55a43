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

func (c *testCluster) restConfig(server string) *rest.Config {
	c.t.Helper()
	config := must.Have(clientcmd.BuildConfigFromFlags(server, os.Getenv("KUBECONFIG")))(c.t)
	config.Timeout, config.QPS, config.WarningHandlerWithContext = requestTimeout, -1, rest.NoWarnings{}
	return config
}

func (c *testCluster) newClient(config *rest.Config) client.Client {
	c.t.Helper()
	scheme := runtime.NewScheme()
	must.Check(c.t, errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme), machinev1.Install(scheme), clusterv1.AddToScheme(scheme)))
	return must.Have(client.New(config, client.Options{Scheme: scheme}))(c.t)
}

// isRejected reports whether an API server answered with an error that a retry would not change.
func isRejected(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsAlreadyExists(err) || meta.IsNoMatchError(err)
}

// tryNodes tries each API server at most once, as a load balancer would, and returns the node whose API server
// answered. Any goroutine may call it.
func (c *testCluster) tryNodes(call func(*node) error) (*node, error) {
	nodes := slices.DeleteFunc(c.running(), func(n *node) bool { return n.noAPI.Load() })
	first := max(0, slices.Index(nodes, c.preferred.Load()))
	err := errors.New("no API server is running")
	for _, n := range slices.Concat(nodes[first:], nodes[:first]) {
		if err = call(n); err == nil || isRejected(err) || apierrors.IsConflict(err) {
			c.preferred.Store(n)
			return n, err
		}
	}
	return nil, err
}

func (c *testCluster) tryAPI(call func(context.Context, client.Client) error) error {
	_, err := c.tryNodes(func(n *node) error { return call(context.Background(), n.client) })
	return err
}

// tryGet reads an object without failing the test. Use it if the object may be missing, and outside the test's
// goroutine.
func (c *testCluster) tryGet(namespace, name string, object client.Object) error {
	return c.tryAPI(func(ctx context.Context, api client.Client) error {
		return api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	})
}

// isGone returns nil once an API server says that there is no such object.
func (c *testCluster) isGone(namespace, name string, object client.Object) error {
	if err := c.tryGet(namespace, name, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	return fmt.Errorf("the %T %s is still there", object, name)
}

// api retries a call through conflicts and outages, and fails the test if the API server rejects the call.
func (c *testCluster) api(call func(context.Context, client.Client) error) {
	c.t.Helper()
	c.eventually(func() error {
		c.t.Helper()
		err := c.tryAPI(call)
		if isRejected(err) {
			c.t.Fatal(err)
		}
		return err
	})
}

func get[T client.Object](c *testCluster, namespace, name string, object T) T {
	c.t.Helper()
	c.api(func(ctx context.Context, api client.Client) error {
		return api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
	})
	return object
}

func list[T client.ObjectList](c *testCluster, objects T, options ...client.ListOption) T {
	c.t.Helper()
	c.api(func(ctx context.Context, api client.Client) error { return api.List(ctx, objects, options...) })
	return objects
}

// tryKubectl waits for an API server that works, and runs kubectl against that server.
func (c *testCluster) tryKubectl(input string, arguments ...string) (string, error) {
	c.t.Helper()
	var server *node
	c.eventually(func() (err error) {
		server, err = c.tryNodes((*node).query)
		return err
	})
	return execute(input, slices.Concat([]string{"kubectl", "--server", server.config.Host}, arguments)...)
}

func (c *testCluster) kubectl(input string, arguments ...string) string {
	c.t.Helper()
	return must.Have(c.tryKubectl(input, arguments...))(c.t)
}

// query makes a read that the node's API server cannot answer without etcd.
func (n *node) query() error {
	return n.client.Get(context.Background(), client.ObjectKey{Name: "default"}, &corev1.Namespace{})
}

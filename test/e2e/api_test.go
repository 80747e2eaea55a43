//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const requestTimeout = 2 * time.Second

func (c *cluster) restConfig(server string) *rest.Config {
	c.t.Helper()
	config := must(clientcmd.BuildConfigFromFlags(server, os.Getenv("KUBECONFIG")))(c.t)
	config.Timeout, config.QPS, config.WarningHandlerWithContext = requestTimeout, -1, rest.NoWarnings{}
	return config
}

func (c *cluster) newClient(config *rest.Config) client.Client {
	c.t.Helper()
	scheme := runtime.NewScheme()
	check(c.t, errors.Join(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme)))
	return must(client.New(config, client.Options{Scheme: scheme}))(c.t)
}

// refused tells an API server's verdict from its absence.
func refused(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsAlreadyExists(err) || meta.IsNoMatchError(err)
}

// tryAPI asks each API server at most once, as a load balancer would.
func (c *cluster) tryAPI(call func(context.Context, client.Client) error) error {
	err := errors.New("no API server is running")
	for range c.nodes {
		if n := c.nodes[c.preferred%len(c.nodes)]; !n.off && !n.noAPI {
			if err = call(context.Background(), n.client); err == nil || refused(err) || apierrors.IsConflict(err) {
				break
			}
		}
		c.preferred++
	}
	return err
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

// kubectl waits for an API server that works, and uses that.
func (c *cluster) kubectl(input string, arguments ...string) string {
	c.t.Helper()
	get(c, "", "default", &corev1.Namespace{})
	server := c.nodes[c.preferred%len(c.nodes)].config.Host
	return c.run(input, slices.Concat([]string{"kubectl", "--server", server}, arguments)...)
}

// query is a read that etcd must answer.
func (n *node) query() error {
	return n.client.Get(context.Background(), client.ObjectKey{Name: "default"}, &corev1.Namespace{})
}

package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/config/crd"
)

const (
	installPoll    = 20 * time.Millisecond
	installTimeout = time.Minute
)

// InstallCRDs creates those of etcdplan's CRDs that are missing, and returns once all
// are served. A CRD that is being deleted is created again when it has gone.
func (s *Server) InstallCRDs(ctx context.Context) error {
	client, err := clientset.NewForConfig(s.Config())
	if err != nil {
		return err
	}
	files, err := fs.Glob(crd.Bases, "bases/*.yaml")
	if err != nil {
		return err
	}
	installs, ctx := errgroup.WithContext(ctx)
	for _, file := range files {
		installs.Go(func() error {
			if err := install(ctx, client, file); err != nil {
				return fmt.Errorf("installing %s: %w", file, err)
			}
			return nil
		})
	}
	return installs.Wait()
}

func install(ctx context.Context, client clientset.Interface, file string) error {
	manifest, err := crd.Bases.ReadFile(file)
	if err != nil {
		return err
	}
	var want apiextensionsv1.CustomResourceDefinition
	if err := yaml.UnmarshalStrict(manifest, &want); err != nil {
		return err
	}
	crds := client.ApiextensionsV1().CustomResourceDefinitions()
	return wait.PollUntilContextTimeout(ctx, installPoll, installTimeout, true, func(ctx context.Context) (bool, error) {
		got, err := crds.Get(ctx, want.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			if _, err = crds.Create(ctx, &want, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
				return false, nil
			}
			return false, err
		}
		if err != nil {
			return false, err
		}
		established := got.DeletionTimestamp == nil && apihelpers.IsCRDConditionTrue(got, apiextensionsv1.Established)
		return established && isServed(ctx, client, want.Spec.Names.Plural), nil
	})
}

// isServed reports whether a client can both discover and list a resource. Both begin to work a moment after the CRD
// becomes Established.
func isServed(ctx context.Context, client clientset.Interface, plural string) bool {
	_, lists, discoveryErr := client.Discovery().ServerGroupsAndResources()
	listErr := client.Discovery().RESTClient().Get().
		AbsPath("apis", v1alpha1.GroupVersion.String(), plural).Param("limit", "1").Do(ctx).Error()
	return errors.Join(discoveryErr, listErr) == nil && slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool {
		return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == plural })
	})
}

package manifest

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Pin sets the pod's UID in a manifest of etcd, so that the kubelet updates the running pod instead of replacing
// it. Pin also renames the container, so that the new container does not inherit the old container's restart
// back-off.
func Pin(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, pinnedSuffix) }

// WithUID is like Pin, but gives the container its usual name, so that the kubelet updates the running container.
func WithUID(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, "") }

func setIdentity(content []byte, uid, suffix string) ([]byte, error) {
	return change(content, Etcd, func(pod *unstructured.Unstructured, container map[string]any) error {
		pod.SetUID(types.UID(uid))
		container["name"] = usualName(container) + suffix
		return nil
	})
}

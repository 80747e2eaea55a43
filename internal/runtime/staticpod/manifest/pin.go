package manifest

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

const pinnedSuffix = "-pinned"

// Pin sets the pod's UID in a manifest of etcd, so that the kubelet updates the running pod instead of replacing
// it. Pin also renames the container, so that the new container does not inherit the old container's restart
// back-off.
func Pin(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, pinnedSuffix) }

// WithUID is like Pin, but gives the container its usual name, so that the kubelet updates the running container.
func WithUID(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, "") }

// Unpin removes the UID, so that the kubelet derives it from the manifest again, and any change restarts the pod.
func Unpin(content []byte) ([]byte, error) { return setIdentity(content, "", "") }

func setIdentity(content []byte, uid, suffix string) ([]byte, error) {
	etcd, err := ParseProgram(content, Etcd)
	if err != nil {
		return nil, err
	}
	var pod unstructured.Unstructured
	if err := yaml.Unmarshal(content, &pod.Object); err != nil {
		return nil, err
	}
	pod.SetUID(types.UID(uid))
	field, _, _ := unstructured.NestedFieldNoCopy(pod.Object, "spec", "containers")
	containers, _ := field.([]any)
	for _, entry := range containers {
		if container, _ := entry.(map[string]any); container["name"] == etcd.Container.Name {
			container["name"] = strings.TrimSuffix(etcd.Container.Name, pinnedSuffix) + suffix
			return yaml.Marshal(pod.Object)
		}
	}
	return nil, errors.New("its etcd container has no name")
}

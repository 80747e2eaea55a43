package manifest

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

const pinnedSuffix = "-pinned"

// Pin makes a manifest of etcd an update of the running pod with this UID, where it would
// otherwise replace that pod. Its container gets another name, which spares it the back-off
// of the one that it follows.
func Pin(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, pinnedSuffix) }

// WithUID makes a manifest of etcd an update of the running pod with this UID, and of its container.
func WithUID(content []byte, uid string) ([]byte, error) { return setIdentity(content, uid, "") }

// Unpin lets the kubelet derive the UID again, so that any change restarts the pod.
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
	return nil, errors.New("its container of etcd has no name")
}

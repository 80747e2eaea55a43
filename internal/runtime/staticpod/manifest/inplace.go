package manifest

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// A kubelet that has had no API server since it started deletes no pod, and so starts no new pod of the same name.
// It still updates a pod in place, if the new manifest has that pod's UID. This file makes such manifests.

const (
	// NoImage is an invalid image name, so the kubelet stops the container and pulls nothing.
	NoImage = "RESTARTING"

	pinnedSuffix = "-pinned"
	// sumAnnotation holds a digest of the rest of a pinned manifest.
	sumAnnotation = "etcdplan.dev/pinned"
	// startedAnnotation changes the UID that the kubelet derives from a manifest.
	startedAnnotation = "etcdplan.dev/started-at"
)

// Instance names a container of a pod that the kubelet has run.
type Instance struct {
	UID       string `json:"uid"`
	Container string `json:"container"`
}

// ContainerNames returns the names that a container may have run under: its usual name, and its name when pinned.
func ContainerNames(name string) []string {
	usual := strings.TrimSuffix(name, pinnedSuffix)
	return []string{usual, usual + pinnedSuffix}
}

func usualName(container map[string]any) string {
	return ContainerNames(fmt.Sprint(container["name"]))[0]
}

func otherName(name string) string {
	if usual, isPinned := strings.CutSuffix(name, pinnedSuffix); isPinned {
		return usual
	}
	return name + pinnedSuffix
}

// Halt returns a manifest with which the kubelet stops the program's container within two seconds, and cannot start
// it again.
func Halt(content []byte, program string, running Instance) ([]byte, error) {
	return change(content, program, func(pod *unstructured.Unstructured, container map[string]any) error {
		pod.SetUID(types.UID(running.UID))
		container["name"], container["image"] = running.Container, NoImage
		// The kubelet leaves a container running that the manifest does not name.
		spec, _ := pod.Object["spec"].(map[string]any)
		containers, _ := spec["containers"].([]any)
		spec["containers"] = append(containers, map[string]any{"name": otherName(running.Container), "image": NoImage})
		spec["terminationGracePeriodSeconds"] = int64(2)
		return nil
	})
}

// Succeed returns a manifest with which the kubelet runs the program in the pod of a container that has stopped. The
// new container has the other name, so it does not inherit the restart back-off.
func Succeed(content []byte, program string, stopped Instance) ([]byte, error) {
	return change(content, program, func(pod *unstructured.Unstructured, container map[string]any) error {
		pod.SetUID(types.UID(stopped.UID))
		container["name"] = otherName(stopped.Container)
		sum, err := takeSum(pod)
		return errors.Join(err, annotate(pod, sumAnnotation, sum))
	})
}

// EditedWhilePinned reports whether a manifest from Succeed has been edited. The kubelet restarts nothing for such
// an edit.
func EditedWhilePinned(content []byte) bool {
	var pod unstructured.Unstructured
	if yaml.Unmarshal(content, &pod.Object) != nil {
		return false
	}
	recorded := pod.GetAnnotations()[sumAnnotation]
	sum, err := takeSum(&pod)
	return recorded != "" && err == nil && sum != recorded
}

// Release removes a manifest's UID and restores its container's name. The kubelet then derives the UID from the
// manifest again, so any change restarts the pod.
func Release(content []byte, program string) ([]byte, error) {
	return change(content, program, func(pod *unstructured.Unstructured, container map[string]any) error {
		pod.SetUID("")
		container["name"] = usualName(container)
		_, err := takeSum(pod)
		return err
	})
}

// Renew returns a manifest that the kubelet runs as a new pod, which has no restart back-off to wait out.
func Renew(content []byte, program, startedAt string) ([]byte, error) {
	return change(content, program, func(pod *unstructured.Unstructured, _ map[string]any) error {
		return annotate(pod, startedAnnotation, startedAt)
	})
}

func annotate(pod *unstructured.Unstructured, key, value string) error {
	annotations := pod.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	return unstructured.SetNestedStringMap(pod.Object, annotations, "metadata", "annotations")
}

// takeSum removes the pod's recorded digest, and returns the digest of the rest.
func takeSum(pod *unstructured.Unstructured) (string, error) {
	annotations := pod.GetAnnotations()
	if delete(annotations, sumAnnotation); len(annotations) == 0 {
		annotations = nil
	}
	pod.SetAnnotations(annotations)
	rest, err := json.Marshal(pod.Object)
	return fmt.Sprintf("%.8x", sha256.Sum256(rest)), err
}

// change applies an edit to a manifest's pod, and to the container that runs the program.
func change(content []byte, name string, edit func(pod *unstructured.Unstructured, container map[string]any) error) ([]byte, error) {
	program, err := ParseProgram(content, name)
	if err != nil {
		return nil, err
	}
	var pod unstructured.Unstructured
	if err := yaml.Unmarshal(content, &pod.Object); err != nil {
		return nil, err
	}
	field, _, _ := unstructured.NestedFieldNoCopy(pod.Object, "spec", "containers")
	containers, _ := field.([]any)
	for _, entry := range containers {
		if container, _ := entry.(map[string]any); container["name"] == program.Container.Name {
			if err := edit(&pod, container); err != nil {
				return nil, err
			}
			return yaml.Marshal(pod.Object)
		}
	}
	return nil, fmt.Errorf("its %s container has no name", name)
}

// Package kubeadm describes a kubeadm cluster as a plan, and keeps kubeadm's record of it
// true to the etcd that runs.
package kubeadm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcdflags"
	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/version"
)

const (
	// ControlPlaneLabel is how kubeadm marks its control-plane nodes.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// ConfigMap is in kube-system.
	ConfigMap = "kubeadm-config"
	configKey = "ClusterConfiguration"
	// displacedAnnotation holds what etcd's extraArgs were before a plan's flags, as JSON.
	displacedAnnotation = "etcdplan.dev/displaced-flags"
)

// Align edits the ConfigMap in memory, and reports whether there was anything to change.
// Fields that it does not know stay as they are.
func Align(configMap *corev1.ConfigMap, running planner.Running) (changed bool, err error) {
	var config map[string]any
	if err := yaml.Unmarshal([]byte(configMap.Data[configKey]), &config, keepDigits); err != nil {
		return false, fmt.Errorf("%s: %w", configKey, err)
	}
	if external, _, _ := unstructured.NestedFieldNoCopy(config, "etcd", "external"); external != nil || config == nil {
		return false, nil
	}
	var displaced etcdflags.Displaced
	if err := json.Unmarshal([]byte(cmp.Or(configMap.Annotations[displacedAnnotation], "{}")), &displaced); err != nil {
		return false, fmt.Errorf("the annotation %s: %w; remove it", displacedAnnotation, err)
	}

	// A key with nothing after it reads as null, under which nothing can be set.
	for _, path := range [][]string{{"apiServer"}, {"etcd"}, {"etcd", "local"}} {
		if field, _, _ := unstructured.NestedFieldNoCopy(config, path...); field == nil {
			unstructured.RemoveNestedField(config, path...)
		}
	}

	before := runtime.DeepCopyJSON(config)
	if err := setImage(config, manifest.ParseImage(running.Image), running.Version); err != nil {
		return false, err
	}
	declared := map[string]string{}
	maps.Copy(declared, running.Flags)
	if !running.CanFound {
		// kubeadm's upgrade would otherwise write manifests that can found a cluster again.
		declared["initial-cluster-state"] = "existing"
	}
	var nowDisplaced etcdflags.Displaced
	err = editArgs(config, []string{"etcd", "local", "extraArgs"}, func(args map[string]string) (edited map[string]string) {
		edited, nowDisplaced = etcdflags.Overlay(args, displaced, declared, version.Of(running.Version).Minor)
		return edited
	})
	if err == nil && len(running.APIServerEndpoints) > 0 {
		err = editArgs(config, []string{"apiServer", "extraArgs"}, func(args map[string]string) map[string]string {
			if !slices.Equal(slices.Sorted(strings.SplitSeq(args["etcd-servers"], ",")), slices.Sorted(slices.Values(running.APIServerEndpoints))) {
				args["etcd-servers"] = strings.Join(running.APIServerEndpoints, ",")
			}
			return args
		})
	}
	// A record that outlived the plan's flag would undo what a person sets later.
	outlived := slices.ContainsFunc(slices.Collect(maps.Keys(displaced)), func(key string) bool {
		_, still := nowDisplaced[key]
		return !still
	})
	if err != nil || reflect.DeepEqual(before, config) && !outlived {
		return false, err
	}

	text, err := yaml.Marshal(config)
	if err != nil {
		return false, err
	}
	configMap.Data[configKey] = string(text)
	if delete(configMap.Annotations, displacedAnnotation); len(nowDisplaced) > 0 {
		record, _ := json.Marshal(nowDisplaced) // strings always encode
		metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, displacedAnnotation, string(record))
	}
	return true, nil
}

func keepDigits(decoder *json.Decoder) *json.Decoder {
	decoder.UseNumber()
	return decoder
}

// setImage sets what kubeadm can express, which is neither a digest nor a name other than etcd.
// Failing that, it gets the same version from the repository that it has.
func setImage(config map[string]any, image manifest.Image, etcdVersion string) error {
	repository, isEtcd := strings.CutSuffix(image.Repository, "/etcd")
	if !isEtcd || !image.Version().Known() {
		tag, _, _ := unstructured.NestedString(config, "etcd", "local", "imageTag")
		if current := (manifest.Image{Tag: tag}); current.Version() != version.Of(etcdVersion) {
			tag = current.At(etcdVersion).Tag
		}
		return unstructured.SetNestedField(config, tag, "etcd", "local", "imageTag")
	}
	own, _, _ := unstructured.NestedString(config, "etcd", "local", "imageRepository")
	shared, _, _ := unstructured.NestedString(config, "imageRepository")
	if repository != cmp.Or(own, shared, "registry.k8s.io") {
		if err := unstructured.SetNestedField(config, repository, "etcd", "local", "imageRepository"); err != nil {
			return err
		}
	}
	return unstructured.SetNestedField(config, image.Tag, "etcd", "local", "imageTag")
}

// editArgs knows both forms of extraArgs: a map up to v1beta3, and from then on a list, which
// may repeat a name.
func editArgs(config map[string]any, path []string, edit func(map[string]string) map[string]string) error {
	field, _, _ := unstructured.NestedFieldNoCopy(config, path...)
	args := map[string]string{}
	list, _ := field.([]any)
	for _, entry := range list {
		name, value := argOf(entry)
		// These add up when repeated. Of any other, the last counts.
		if earlier := args[name]; earlier != "" && (name == "feature-gates" || name == "etcd-servers") {
			value = earlier + "," + value
		}
		args[name] = value
	}
	if asMap, isMap := field.(map[string]any); isMap {
		for name, value := range asMap {
			args[name] = fmt.Sprint(value)
		}
	}

	edited := edit(maps.Clone(args))
	switch {
	case etcdflags.Equal(args, edited) && slices.Equal(slices.Sorted(maps.Keys(args)), slices.Sorted(maps.Keys(edited))):
		return nil
	case len(edited) == 0:
		unstructured.RemoveNestedField(config, path...)
		return nil
	case config["apiVersion"] == "kubeadm.k8s.io/v1beta3":
		return unstructured.SetNestedStringMap(config, edited, path...)
	}

	stays := func(name string) bool {
		value, kept := edited[name]
		old, had := args[name]
		return kept && had && value == old
	}
	list = slices.DeleteFunc(list, func(entry any) bool {
		name, _ := argOf(entry)
		return !stays(name)
	})
	for _, name := range slices.Sorted(maps.Keys(edited)) {
		if !stays(name) {
			list = append(list, map[string]any{"name": name, "value": edited[name]})
		}
	}
	return unstructured.SetNestedSlice(config, list, path...)
}

func argOf(entry any) (name, value string) {
	fields, _ := entry.(map[string]any)
	name, _ = fields["name"].(string)
	value, _ = fields["value"].(string)
	return name, value
}

// Package kubeadm describes a kubeadm cluster as a plan, and keeps kubeadm's ClusterConfiguration in line with the
// etcd that runs.
package kubeadm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

const (
	// ControlPlaneLabel is how kubeadm marks its control-plane nodes.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// ConfigMap is the name of the ConfigMap in kube-system that holds the ClusterConfiguration.
	ConfigMap = "kubeadm-config"
	configKey = "ClusterConfiguration"
	// flagsAnnotation holds, as JSON, the values that etcd's extraArgs had before a plan's flags overrode them.
	flagsAnnotation = "etcdplan.dev/displaced-flags"
	// settingsAnnotation holds, as JSON, the original values of imageTag, imageRepository and etcd-servers.
	settingsAnnotation = "etcdplan.dev/displaced-settings"

	imageTag, imageRepository, etcdServers = "imageTag", "imageRepository", "etcd-servers"
)

var etcdArgs, apiServerArgs = []string{"etcd", "local", "extraArgs"}, []string{"apiServer", "extraArgs"}

// Config is kubeadm's ClusterConfiguration, with the original values of the flags and settings that a plan has
// overridden.
type Config struct {
	fields          map[string]any
	flags, settings etcdflags.Displaced
}

// Read parses kubeadm's ConfigMap, and keeps the fields that it does not know. An empty ConfigMap gives an empty
// Config.
func Read(configMap *corev1.ConfigMap) (*Config, error) {
	c := &Config{}
	if err := yaml.Unmarshal([]byte(configMap.Data[configKey]), &c.fields, keepDigits); err != nil {
		return nil, fmt.Errorf("%s: %w", configKey, err)
	}
	for annotation, record := range c.records() {
		if err := json.Unmarshal([]byte(cmp.Or(configMap.Annotations[annotation], "{}")), record); err != nil || *record == nil {
			return nil, fmt.Errorf("the annotation %s is not a JSON object of strings; remove it", annotation)
		}
	}
	// A key without a value is null, and no field can be set under null, so such keys are removed.
	for _, path := range [][]string{{"apiServer"}, {"etcd"}, {"etcd", "local"}} {
		if field, _, _ := unstructured.NestedFieldNoCopy(c.fields, path...); field == nil {
			unstructured.RemoveNestedField(c.fields, path...)
		}
	}
	return c, nil
}

func (c *Config) records() map[string]*etcdflags.Displaced {
	return map[string]*etcdflags.Displaced{flagsAnnotation: &c.flags, settingsAnnotation: &c.settings}
}

// Version returns the version of the kubeadm that last wrote the configuration. A new node must join with that
// version.
func (c *Config) Version() version.Kubeadm { return version.KubeadmOf(c.text("kubernetesVersion")) }

func (c *Config) text(path ...string) string {
	text, _, _ := unstructured.NestedString(c.fields, path...)
	return text
}

func (c *Config) hasLocalEtcd() bool {
	external, _, _ := unstructured.NestedFieldNoCopy(c.fields, "etcd", "external")
	return c.fields != nil && external == nil
}

// Align edits the ConfigMap in memory to match the running members, and restores the settings that revert names.
// It reports whether it changed anything. Both running and revert may be nil.
func Align(configMap *corev1.ConfigMap, running *cluster.KubeadmSettings, revert *cluster.KubeadmRevert) (changed bool, err error) {
	c, err := Read(configMap)
	if err != nil || !c.hasLocalEtcd() {
		return false, err
	}
	before := Config{runtime.DeepCopyJSON(c.fields), c.flags, maps.Clone(c.settings)}
	if running != nil {
		err = errors.Join(c.setEtcd(running), c.setEndpoints(running.APIServerEndpoints))
	}
	if revert != nil {
		err = errors.Join(err, c.revertSettings(revert))
	}
	// A recorded value must be dropped with the plan's flag, or it would overwrite a value that the user sets
	// later.
	staleRecord := slices.ContainsFunc(slices.Collect(maps.Keys(before.flags)), func(key string) bool {
		_, still := c.flags[key]
		return !still
	})
	if err != nil || (reflect.DeepEqual(before.fields, c.fields) && reflect.DeepEqual(before.settings, c.settings) && !staleRecord) {
		return false, err
	}

	text, err := yaml.Marshal(c.fields)
	if err != nil {
		return false, err
	}
	configMap.Data[configKey] = string(text)
	for annotation, record := range c.records() {
		if delete(configMap.Annotations, annotation); len(*record) > 0 {
			encoded, _ := json.Marshal(record) // strings always encode
			metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, annotation, string(encoded))
		}
	}
	return true, nil
}

// recordOriginal records a setting's value, unless an earlier value is recorded. An empty value means that the
// setting was not set.
func (c *Config) recordOriginal(setting, value string) {
	if _, known := c.settings[setting]; known {
		return
	}
	if c.settings[setting] = nil; value != "" {
		c.settings[setting] = &value
	}
}

func (c *Config) revertSettings(revert *cluster.KubeadmRevert) error {
	// If the user had pinned the tag before the plan, the tag stays pinned. It keeps its current value, because
	// only that matches the members.
	if former, recorded := c.settings[imageTag]; revert.Image && recorded && former == nil {
		if err := c.unpin(); err != nil {
			return err
		}
	}
	return c.revertEndpoints(revert.Endpoints)
}

func keepDigits(decoder *json.Decoder) *json.Decoder {
	decoder.UseNumber()
	return decoder
}

// args returns the extraArgs at path. They are a map up to v1beta3. In later versions they are a list, which may
// repeat a name.
func (c *Config) args(path []string) map[string]string {
	field, _, _ := unstructured.NestedFieldNoCopy(c.fields, path...)
	args := map[string]string{}
	list, _ := field.([]any)
	for _, entry := range list {
		name, value := argOf(entry)
		// The values of these flags add up when they are repeated. For any other flag, the last value counts.
		if earlier := args[name]; earlier != "" && (name == featureGates || name == etcdServers) {
			value = earlier + "," + value
		}
		args[name] = value
	}
	if asMap, isMap := field.(map[string]any); isMap {
		for name, value := range asMap {
			args[name] = fmt.Sprint(value)
		}
	}
	return args
}

// setArgs replaces the extraArgs at path. Unchanged entries keep their order.
func (c *Config) setArgs(path []string, edited map[string]string) error {
	args := c.args(path)
	switch {
	case etcdflags.Equal(args, edited) && slices.Equal(slices.Sorted(maps.Keys(args)), slices.Sorted(maps.Keys(edited))):
		return nil
	case len(edited) == 0:
		unstructured.RemoveNestedField(c.fields, path...)
		return nil
	case c.fields["apiVersion"] == "kubeadm.k8s.io/v1beta3":
		return unstructured.SetNestedStringMap(c.fields, edited, path...)
	}

	stays := func(name string) bool {
		value, kept := edited[name]
		old, had := args[name]
		return kept && had && value == old
	}
	list, _, _ := unstructured.NestedSlice(c.fields, path...)
	list = slices.DeleteFunc(list, func(entry any) bool {
		name, _ := argOf(entry)
		return !stays(name)
	})
	for _, name := range slices.Sorted(maps.Keys(edited)) {
		if !stays(name) {
			list = append(list, map[string]any{"name": name, "value": edited[name]})
		}
	}
	return unstructured.SetNestedSlice(c.fields, list, path...)
}

func argOf(entry any) (name, value string) {
	fields, _ := entry.(map[string]any)
	name, _ = fields["name"].(string)
	value, _ = fields["value"].(string)
	return name, value
}

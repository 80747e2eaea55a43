// Package kubeadm describes a kubeadm cluster as a plan, and keeps kubeadm's record of it
// true to the etcd that runs.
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
	// ConfigMap is in kube-system.
	ConfigMap = "kubeadm-config"
	configKey = "ClusterConfiguration"
	// flagsAnnotation holds what etcd's extraArgs were before a plan's flags, as JSON.
	flagsAnnotation = "etcdplan.dev/displaced-flags"
	// settingsAnnotation holds the same for the settings below.
	settingsAnnotation = "etcdplan.dev/displaced-settings"

	imageTag, imageRepository, etcdServers = "imageTag", "imageRepository", "etcd-servers"
)

var etcdArgs, apiServerArgs = []string{"etcd", "local", "extraArgs"}, []string{"apiServer", "extraArgs"}

// Config is kubeadm's ClusterConfiguration, with the record of what a plan has displaced in it.
type Config struct {
	fields          map[string]any
	flags, settings etcdflags.Displaced
}

// Read keeps the fields that it does not know. An empty ConfigMap gives an empty Config.
func Read(configMap *corev1.ConfigMap) (*Config, error) {
	c := &Config{}
	if err := yaml.Unmarshal([]byte(configMap.Data[configKey]), &c.fields, keepDigits); err != nil {
		return nil, fmt.Errorf("%s: %w", configKey, err)
	}
	for annotation, record := range c.records() {
		if err := json.Unmarshal([]byte(cmp.Or(configMap.Annotations[annotation], "{}")), record); err != nil || *record == nil {
			return nil, fmt.Errorf("the annotation %s is no JSON object of strings; remove it", annotation)
		}
	}
	// A key with nothing after it reads as null, under which nothing can be set.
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

// Version is that of the kubeadm which last wrote the configuration, and which a node must join with.
func (c *Config) Version() version.Kubeadm { return version.KubeadmOf(c.text("kubernetesVersion")) }

func (c *Config) text(path ...string) string {
	text, _, _ := unstructured.NestedString(c.fields, path...)
	return text
}

func (c *Config) hasLocalEtcd() bool {
	external, _, _ := unstructured.NestedFieldNoCopy(c.fields, "etcd", "external")
	return c.fields != nil && external == nil
}

// Align edits the ConfigMap in memory, and reports whether there was anything to change.
// Either of running and back may be nil.
func Align(configMap *corev1.ConfigMap, running *cluster.KubeadmSettings, back *cluster.KubeadmRevert) (changed bool, err error) {
	c, err := Read(configMap)
	if err != nil || !c.hasLocalEtcd() {
		return false, err
	}
	before := Config{runtime.DeepCopyJSON(c.fields), c.flags, maps.Clone(c.settings)}
	if running != nil {
		err = errors.Join(c.setEtcd(running), c.setEndpoints(running.APIServerEndpoints))
	}
	if back != nil {
		err = errors.Join(err, c.handBack(back))
	}
	// A record that outlived the plan's flag would undo what a person sets later.
	outlived := slices.ContainsFunc(slices.Collect(maps.Keys(before.flags)), func(key string) bool {
		_, still := c.flags[key]
		return !still
	})
	if err != nil || reflect.DeepEqual(before.fields, c.fields) && reflect.DeepEqual(before.settings, c.settings) && !outlived {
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

// displace records a setting's value, unless an earlier one is known. Empty stands for none.
func (c *Config) displace(setting, value string) {
	if _, known := c.settings[setting]; known {
		return
	}
	if c.settings[setting] = nil; value != "" {
		c.settings[setting] = &value
	}
}

func (c *Config) handBack(back *cluster.KubeadmRevert) error {
	// A person who had pinned the tag keeps a pin, and only the present one is true.
	if former, ours := c.settings[imageTag]; back.Image && ours && former == nil {
		if err := c.unpin(); err != nil {
			return err
		}
	}
	return c.handBackEndpoints(back.Endpoints)
}

func keepDigits(decoder *json.Decoder) *json.Decoder {
	decoder.UseNumber()
	return decoder
}

// args knows both forms of extraArgs: a map up to v1beta3, and from then on a list, which may
// repeat a name.
func (c *Config) args(path []string) map[string]string {
	field, _, _ := unstructured.NestedFieldNoCopy(c.fields, path...)
	args := map[string]string{}
	list, _ := field.([]any)
	for _, entry := range list {
		name, value := argOf(entry)
		// These add up when repeated. Of any other, the last counts.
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

// setArgs leaves the entries that stay where they are.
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

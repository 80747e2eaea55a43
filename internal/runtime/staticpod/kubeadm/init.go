package kubeadm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// skippedPhases are the phases of kubeadm init whose work is done: the restore has written etcd's manifest, and the
// backup has the add-ons as they were.
var skippedPhases = []string{"etcd", "addon"}

// Init is the configuration of kubeadm init for one new machine, with what the person who runs it must know.
type Init struct {
	Config []byte
	// Version is the version of Kubernetes. Endpoint is the controlPlaneEndpoint, or "" if the cluster has none.
	Version, Endpoint string
	// HostPaths are the files and directories that the control plane's pods mount, beyond kubeadm's own.
	HostPaths []string
	// EtcdNames are the further names that kubeadm expects in etcd's certificates.
	EtcdNames []string
}

// ErrNoConfiguration means that the backup has no readable kubeadm-config.
var ErrNoConfiguration = errors.New("the backup has no ConfigMap kubeadm-config that can be read")

// Init returns the cluster's own configuration for a machine with this name and address. If the configuration lists
// etcd's members for the API server, keep replaces that list.
func (s Stored) Init(name, address string, keep func(etcdServers string) string) (Init, error) {
	var cluster map[string]any
	if err := yaml.Unmarshal([]byte(s.Cluster), &cluster); err != nil {
		return Init{}, fmt.Errorf("%w (%w)", ErrNoConfiguration, err)
	} else if cluster == nil {
		return Init{}, ErrNoConfiguration
	}
	setArgument(cluster, "etcd-servers", keep)

	var init Init
	init.Version, _ = cluster["kubernetesVersion"].(string)
	init.Endpoint, _ = cluster["controlPlaneEndpoint"].(string)
	for _, field := range []string{"serverCertSANs", "peerCertSANs"} {
		names, _, _ := unstructured.NestedStringSlice(cluster, "etcd", "local", field)
		init.EtcdNames = append(init.EtcdNames, names...)
	}
	for _, component := range []string{"apiServer", "controllerManager", "scheduler"} {
		volumes, _, _ := unstructured.NestedSlice(cluster, component, "extraVolumes")
		for _, entry := range volumes {
			volume, _ := entry.(map[string]any)
			if path, _ := volume["hostPath"].(string); path != "" && !slices.Contains(init.HostPaths, path) {
				init.HostPaths = append(init.HostPaths, path)
			}
		}
	}

	machine, machineErr := yaml.Marshal(map[string]any{
		"apiVersion": cluster["apiVersion"], "kind": "InitConfiguration", "skipPhases": skippedPhases,
		"localAPIEndpoint": map[string]any{"advertiseAddress": address}, "nodeRegistration": map[string]any{"name": name},
	})
	edited, err := yaml.Marshal(cluster)
	documents := [][]byte{machine, edited}
	if s.Kubelet != "" {
		documents = append(documents, []byte(s.Kubelet))
	}
	init.Config = bytes.Join(documents, []byte("---\n"))
	return init, errors.Join(machineErr, err)
}

// setArgument changes one of the API server's extraArgs, if it is there. They are a map in kubeadm's v1beta3, and a
// list from v1beta4.
func setArgument(cluster map[string]any, name string, change func(string) string) {
	field, _, _ := unstructured.NestedFieldNoCopy(cluster, "apiServer", "extraArgs")
	switch arguments := field.(type) {
	case map[string]any:
		if value, isSet := arguments[name].(string); isSet {
			arguments[name] = change(value)
		}
	case []any:
		for _, entry := range arguments {
			argument, _ := entry.(map[string]any)
			if value, isSet := argument["value"].(string); isSet && argument["name"] == name {
				argument["value"] = change(value)
			}
		}
	}
}

package kubeadm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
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

// Init returns the cluster's own configuration for a machine with this name and address. If the configuration lists
// etcd's members for the API server, the list becomes clientURLs.
func (s Stored) Init(name, address string, clientURLs []string) (Init, error) {
	c, err := Read(&s.Config)
	if err != nil {
		return Init{}, fmt.Errorf("the backup's ConfigMap %s cannot be read (%w)", ConfigMap, err)
	} else if !c.hasLocalEtcd() {
		return Init{}, fmt.Errorf("the backup has no ConfigMap %s for a local etcd, or has it only encrypted", ConfigMap)
	}
	if servers := c.args(apiServerArgs)[etcdServers]; servers != "" && servers != manifest.LoopbackURL(servers) {
		if err := c.setEndpoints(clientURLs); err != nil {
			return Init{}, err
		}
	}

	cluster, init := c.fields, Init{Version: c.text("kubernetesVersion"), Endpoint: c.text("controlPlaneEndpoint")}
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

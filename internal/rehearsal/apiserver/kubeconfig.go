package apiserver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// name identifies the server, and its one user, in certificates and kubeconfigs.
const name = "etcdplan-rehearsal"

// Config returns a client configuration that the caller may change.
func (s *Server) Config() *rest.Config {
	config := rest.CopyConfig(s.config)
	config.CAData = slices.Clone(config.CAData)
	return config
}

// WriteKubeconfig writes a self-contained kubeconfig that only its owner can read.
func (s *Server) WriteKubeconfig(path string) error {
	// Overwriting a file would keep its permissions.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("replacing the kubeconfig: %w", err)
	}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: s.config.Host, CertificateAuthorityData: s.config.CAData},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: s.config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

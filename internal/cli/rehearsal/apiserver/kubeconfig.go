package apiserver

import (
	"bytes"
	"net"
	"net/url"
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

// Kubeconfig is self-contained, and holds the server's token.
func (s *Server) Kubeconfig() []byte {
	content, _ := clientcmd.Write(kubeconfig(s.config.Host, s.config.CAData, s.config.BearerToken)) // plain data always encodes
	return content
}

func kubeconfig(server string, ca []byte, token string) clientcmdapi.Config {
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// IsKubeconfig reports whether content is a Server's Kubeconfig, to which nothing was added but a namespace.
func IsKubeconfig(content []byte) bool {
	found, err := clientcmd.Load(content)
	if err != nil || found.Clusters[name] == nil || found.AuthInfos[name] == nil || found.Contexts[name] == nil {
		return false
	}
	server, err := url.Parse(found.Clusters[name].Server)
	if err != nil || !net.ParseIP(server.Hostname()).IsLoopback() {
		return false
	}
	ours := kubeconfig(server.String(), found.Clusters[name].CertificateAuthorityData, found.AuthInfos[name].Token)
	ours.Contexts[name].Namespace = found.Contexts[name].Namespace
	want, _ := clientcmd.Write(ours)
	got, err := clientcmd.Write(*found)
	// A comment may be a real cluster's entry.
	return err == nil && bytes.Equal(got, want) && !bytes.Contains(content, []byte("#"))
}

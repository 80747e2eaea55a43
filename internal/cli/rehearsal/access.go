package rehearsal

import (
	"crypto/tls"
	"os"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// IsKubeconfig reports whether a file is the kubeconfig of a rehearsal.
func IsKubeconfig(file string) bool {
	content, err := os.ReadFile(file)
	return err == nil && apiserver.IsKubeconfig(content)
}

// ClientTLS returns the credentials for the members of the rehearsal in dir.
func ClientTLS(dir string) (*tls.Config, error) {
	return pki.LoadClientTLS(filepath.Join(dir, caFile), filepath.Join(dir, certFile), filepath.Join(dir, keyFile))
}

package runner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// PreflightArgs returns the arguments of a preflight check: etcd validates its flags, prints its version and exits,
// without starting a server. This relies on etcd parsing all its flags before it acts on --version.
func PreflightArgs(flags []string) []string { return append([]string{"--version"}, flags...) }

// CheckStatedVersion returns an error unless the version that an image or a binary printed in its preflight check
// is config's version.
func CheckStatedVersion(config *v1.MemberConfig, program, stated string) error {
	if version.Of(stated) != version.Of(config.Version) {
		return fmt.Errorf("%s says that its version is %q", program, stated)
	}
	return nil
}

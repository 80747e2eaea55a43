package runner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// TrialArgs have etcd check its flags, state its version and exit, with no server started.
// This relies on etcd parsing all its flags before it looks at --version.
func TrialArgs(flags []string) []string { return append([]string{"--version"}, flags...) }

// CheckStatedVersion returns an error unless the version that an image or a binary stated in
// its trial is config's.
func CheckStatedVersion(config *v1.MemberConfig, program, stated string) error {
	if version.Of(stated) != version.Of(config.Version) {
		return fmt.Errorf("%s says that its version is %q", program, stated)
	}
	return nil
}

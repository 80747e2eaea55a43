package version

import "fmt"

// Kubeadm is the minor version of a kubeadm release, such as 34. Zero means an unknown release, which is
// assumed to start any etcd.
type Kubeadm int

// KubeadmOf parses a version of Kubernetes, such as v1.34.3.
func KubeadmOf(kubernetesVersion string) Kubeadm {
	if v := Of(kubernetesVersion); v.Major == 1 {
		return Kubeadm(v.Minor)
	}
	return 0
}

func (k Kubeadm) String() string { return Version{Major: 1, Minor: int(k)}.Series() }

// Next returns the release that the next `kubeadm upgrade` may use.
func (k Kubeadm) Next() Kubeadm {
	if k == 0 {
		return 0
	}
	return k + 1
}

// EtcdMinor returns the minor version of etcd that this kubeadm installs by default.
func (k Kubeadm) EtcdMinor() int {
	switch {
	case k == 0:
		return 0
	case k <= 33:
		return 5
	case k <= 36:
		return 6
	default:
		return 7
	}
}

// WritesExperimentalFlags reports whether this kubeadm writes the flags of etcd 3.5 for every version of
// etcd.
func (k Kubeadm) WritesExperimentalFlags() bool { return k != 0 && k <= 33 }

// Starts reports whether etcd knows the flags that this kubeadm writes. 3.7 has no experimental flags, and
// 3.5 has no --feature-gates, which kubeadm always writes from 1.36.
func (k Kubeadm) Starts(etcd Version) bool {
	tooNew, tooOld := k.WritesExperimentalFlags() && etcd.Minor >= 7, k >= 36 && etcd.Minor <= 5
	return !tooNew && !tooOld
}

// Mismatch says what is wrong with running this version of etcd under this kubeadm, and what to do.
// It returns "" if they fit.
func (k Kubeadm) Mismatch(etcd Version) string {
	own := k.EtcdMinor()
	switch {
	case !k.Starts(etcd) && etcd.Minor > own:
		return fmt.Sprintf("kubeadm %s cannot start etcd %s, so no control-plane node can join it; upgrade Kubernetes to 1.34 first", k, etcd.Series())
	case !k.Starts(etcd):
		return fmt.Sprintf("kubeadm %s cannot start etcd %s; choose a version from 3.6", k, etcd.Series())
	case etcd.Minor < own && !k.Next().Starts(etcd):
		return fmt.Sprintf("kubeadm %s cannot start etcd %s; raise spec.upgrade.version to 3.%d before you upgrade Kubernetes", k.Next(), etcd.Series(), own)
	case etcd.Minor < own:
		return fmt.Sprintf("etcd %s is older than the 3.%d that kubeadm %s comes with; raise spec.upgrade.version", etcd.Series(), own, k)
	default:
		return ""
	}
}

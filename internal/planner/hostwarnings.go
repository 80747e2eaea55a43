package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// hostWarnings are about files on a host that only a person may renew or delete.
func (s *pass) hostWarnings() []Notice {
	var warnings []Notice
	told := map[string]bool{}
	for _, host := range s.seen.Hosts {
		if host.Gone() {
			continue
		}
		if server := host.Status.APIServer; server != nil && server.CertificateNotAfter != nil && server.CertificateNotAfter.Sub(s.now) < certificateWarning {
			warnings = append(warnings, Notice{v1.ReasonCertificateExpiring, fmt.Sprintf(
				"the certificates of the API server on %s, with which it serves and reaches etcd, expire at %s; run `kubeadm certs renew all` there, and restart its control plane",
				host.Name, clock(server.CertificateNotAfter.Time))})
		}

		kept := host.Status.KeptData
		if kept == nil {
			continue
		}
		// In pods, every member reports the same claims.
		where := kept.Where
		if host.Spec.Pod == nil {
			where += " on " + host.Name
		}
		if !told[where] {
			warnings = append(warnings, Notice{v1.ReasonDataSetAside, fmt.Sprintf(
				"data that does not expire, such as that from before a restore, takes %d MiB in %s, and holds every key and Secret; delete it once you no longer need it", (kept.Bytes+1<<20-1)>>20, where)})
		}
		told[where] = true
	}
	return warnings
}

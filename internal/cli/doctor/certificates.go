package doctor

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
)

// expiresSoon is when a plan begins to warn too.
const expiresSoon = 30 * 24 * time.Hour

func (j *judge) checkCertificates() {
	var all []inspection.Certificate
	for _, n := range j.Nodes {
		seen := slices.DeleteFunc(slices.Clone(n.Certificates), func(c inspection.Certificate) bool { return c.Unseen })
		j.checkDates(n.Name, seen, n.At, n.HasCAKey, renewCommand(n.RecoverFlags))
		all = append(all, seen...)
	}
	for _, m := range j.Members {
		if m.Certificate != nil && m.Certificate.Error == "" {
			j.checkDates(m.Name, []inspection.Certificate{*m.Certificate}, j.Now, true, renewCommand(nil))
			all = append(all, *m.Certificate)
		} else if m.Certificate != nil {
			j.add(Skipped, Certificates, m.Name, m.Certificate.Error, "run `etcdplan doctor` as root on that node")
		}
	}
	if len(all) > 0 {
		first := slices.MinFunc(all, func(a, b inspection.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		j.pass(Certificates, "%s valid until %s or later", count(len(all), "certificate"), first.NotAfter.UTC().Format(time.DateOnly))
	}

	if len(j.Nodes) > 0 && !slices.ContainsFunc(j.Nodes, func(n inspection.Node) bool { return n.HasCAKey || n.Managed || missedPKI(n) }) {
		j.add(Warning, Certificates, j.Nodes[0].Name, "the node has no ca.key for etcd, so the agent can sign no certificate for the controller, and can renew none",
			"put a client certificate from your CA in the Secret etcdplan-etcd-client in the controller's namespace, as ca.crt, tls.crt and tls.key")
	}
}

// checkDates makes one finding for the certificates of a node that are in the same state, since they usually expire together.
func (j *judge) checkDates(node string, certificates []inspection.Certificate, now time.Time, canSign bool, command string) {
	var expired, expiring []inspection.Certificate
	for _, c := range certificates {
		switch {
		case c.Error != "":
			j.add(Problem, Certificates, node, c.Error, "put the file back from a backup")
		case now.Before(c.NotBefore):
			j.add(Problem, Certificates, node, fmt.Sprintf("%s is valid only from %s, and the clock says %s", c.Path, date(c.NotBefore), date(now)), "set the node's clock, and check it with `timedatectl`")
		case now.After(c.NotAfter):
			expired = append(expired, c)
		case c.NotAfter.Sub(now) < expiresSoon:
			expiring = append(expiring, c)
		}
	}
	for _, group := range []struct {
		certificates []inspection.Certificate
		result       Result
		verb         string
	}{{expired, Problem, "expired"}, {expiring, Warning, "will expire"}} {
		if len(group.certificates) == 0 {
			continue
		}
		var files []string
		first := group.certificates[0].NotAfter
		for _, c := range group.certificates {
			if files = append(files, path.Base(c.Path)); c.NotAfter.Before(first) {
				first = c.NotAfter
			}
		}
		j.add(group.result, Certificates, node, fmt.Sprintf("%s %s at %s", strings.Join(files, ", "), group.verb, date(first)),
			renewFix(group.certificates, group.result == Problem, canSign, command))
	}
}

// renewCommand returns the command that renews a node's certificates for etcd. It takes the directories that a recovery takes.
func renewCommand(recoverFlags []string) string {
	dirs := slices.DeleteFunc(slices.Clone(recoverFlags), func(flag string) bool { return strings.HasPrefix(flag, "--peer-port") })
	return shell(append([]string{"etcdplan", "renew-certificates"}, dirs...)...)
}

func renewFix(certificates []inspection.Certificate, expired, canSign bool, command string) string {
	has := func(name string) bool {
		return slices.ContainsFunc(certificates, func(c inspection.Certificate) bool { return c.Name == name })
	}
	const kubernetes = "run `kubeadm certs renew all` on the node, and then restart the node's API server, controller manager and scheduler"
	var fix string
	switch hasCA := has(""); {
	case has("apiserver") && len(certificates) == 1:
		return kubernetes
	case hasCA && !canSign:
		fix = "have your CA issue each certificate again, since the node has no ca.key. Then restart the node's etcd and API server"
	case !canSign:
		fix = "have your CA issue each certificate again, since the node has no ca.key. etcd needs no restart"
	case hasCA && expired:
		fix = "run " + command + " as root on each control-plane node. It signs the CA again, and restarts that node's etcd and API server"
	case hasCA:
		fix = "replace etcd's CA before it expires, with spec.certificates.caIssuedAfter in the plan. As root on the node, " + command + " renews the other certificates until that day, but signs the CA again only after it"
	default:
		fix = "run " + command + " as root on the node. etcd needs no restart"
	}
	if has("apiserver") {
		return fix + ". For Kubernetes' own certificates, " + kubernetes
	}
	return fix
}

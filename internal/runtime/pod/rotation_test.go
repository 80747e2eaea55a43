package pod

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

// rotating is the Secrets of a cluster with one member.
type rotating struct {
	*Runtime
	t      *testing.T
	key    clusterKey
	plan   plan.Plan
	member *foundSlot
	last   inventory
}

func newRotating(t *testing.T, api client.Client, name, caSecret string) *rotating {
	key := clusterKey{Namespace: "store", Name: name}
	return &rotating{
		Runtime: &Runtime{client: api}, t: t, key: key, plan: plan.Plan{Name: name, CASecret: caSecret},
		member: &foundSlot{slot: slot{key, 1}, member: &v1.EtcdMember{}, used: true, config: &v1.MemberConfig{}},
	}
}

func (r *rotating) secret(name string) *corev1.Secret {
	return must.Have(read[corev1.Secret](r.t.Context(), r.client, r.key, name))(r.t)
}

func (r *rotating) putCA(name string) *pki.Authority {
	authority := must.Have(pki.NewAuthority(name))(r.t)
	pair, secret := must.Have(authority.Export())(r.t), r.secret(name)
	if !exists(secret) {
		secret.ObjectMeta = metav1.ObjectMeta{Namespace: r.key.Namespace, Name: name}
	}
	secret.Data = map[string][]byte{certKey: pair.CertPEM, keyKey: pair.KeyPEM}
	must.Check(r.t, r.write(r.t.Context(), secret))
	return authority
}

// reach asks for a stage, and checks that asking again changes nothing.
func (r *rotating) reach(stage v1.CAStage, ca string) *v1.CertificatesStatus {
	r.t.Helper()
	r.member.member.Spec.CARotation = &v1.CARotation{Stage: stage, CA: ca}
	var versions [2]string
	for i := range versions {
		r.last = inventory{slots: slots{r.member}, secrets: secrets{r.secret(r.key.serverName()), r.secret(r.key.clientName())}}
		must.Check(r.t, r.ensureCertificates(r.t.Context(), r.key, r.plan, &r.last))
		versions[i] = r.last.secrets.server.ResourceVersion + r.last.secrets.client.ResourceVersion + r.secret(r.key.authorityName()).ResourceVersion
	}
	must.Equal(r.t, versions[1], versions[0])
	return describeCAs(r.last.secrets.server)
}

// issuers returns the IDs of the CAs of the serving certificate, the peers' certificate and the clients' certificate.
func (r *rotating) issuers() (ids []string) {
	server, app := r.last.secrets.server.Data, r.last.secrets.client.Data
	for _, cert := range [][]byte{server[certKey], server[peerCertKey], app[certKey]} {
		for _, ca := range must.Have(pki.ParseTrust(app[trustKey]))(r.t).Certificates() {
			if pki.IssuedBy(ca, cert) {
				ids = append(ids, pki.ID(ca))
			}
		}
	}
	return ids
}

// rotate goes through every stage, and returns the new CA's ID.
func (r *rotating) rotate() string {
	r.t.Helper()
	status := r.reach(v1.CAPrepare, "")
	must.Equal(r.t, r.last.fault, nil)
	from, to := status.CA.ID, status.Next.ID
	must.Equal(r.t, r.reach(v1.CAIssue, to).Stage, "")

	r.member.config.TrustedCAs = v1.BothCAs(from, to)
	must.Equal(r.t, r.reach(v1.CAIssue, to).Stage, v1.CAIssue)
	must.Equal(r.t, r.issuers(), []string{from, to, to})
	// A deleted Secret is issued again, and the rotation keeps its place.
	if r.plan.CASecret == "" {
		must.Check(r.t, r.client.Delete(r.t.Context(), r.last.secrets.server))
		must.Equal(r.t, r.reach(v1.CAIssue, to).Previous, from)
		must.Equal(r.t, r.issuers(), []string{from, to, to})
	}
	must.Equal(r.t, r.reach(v1.CARetire, to).Stage, v1.CARetire)
	must.Equal(r.t, r.reach(v1.CAForget, to).Previous, from)

	r.member.config.TrustedCAs = ""
	must.Equal(r.t, r.reach(v1.CAForget, to).Previous, "")
	must.Equal(r.t, r.issuers(), []string{to, to, to})
	must.Equal(r.t, []any{r.last.fault == nil, r.last.namedCA, len(r.last.secrets.server.Data)}, []any{true, "", 5})
	return to
}

func TestEveryWayToAnotherCA(t *testing.T) {
	api := realAPI(t)
	begin := func(t *testing.T, name string, ownsCA bool) *rotating {
		r := newRotating(t, api, name, "")
		if ownsCA {
			r.plan.CASecret = name + "-first"
			r.putCA(r.plan.CASecret)
		}
		r.reach("", "")
		return r
	}

	t.Run("by time", func(t *testing.T) {
		r := begin(t, "time", false)
		r.plan.CAIssuedAfter = time.Now().Truncate(time.Second)
		to, own := r.rotate(), caSecret{Secret: r.secret("time-ca")}
		must.Equal(t, []any{pki.ID(own.authority(inUse).Certificate()), len(own.Data)}, []any{to, 2})
		must.Equal(t, own.authority(inUse).Certificate().NotBefore.Before(r.plan.CAIssuedAfter), false)
	})

	t.Run("after the CA is lost", func(t *testing.T) {
		r := begin(t, "lost", false)
		must.Check(t, api.Delete(t.Context(), r.secret("lost-ca")))
		r.reach("", "")
		must.Equal(t, r.last.fault.Reason, v1.ReasonSecretUnavailable)
		status := r.reach(v1.CAPrepare, "")
		must.Equal(t, []bool{status.Next != nil, r.last.fault == nil}, []bool{true, true})
	})

	t.Run("by naming a Secret, and by naming none again", func(t *testing.T) {
		r := begin(t, "named", false)
		first := r.reach("", "").CA.ID
		r.plan.CASecret = "company"
		company := pki.ID(r.putCA("company").Certificate())
		r.reach("", "")
		must.Equal(t, []any{r.last.namedCA, r.last.fault == nil}, []any{company, true})
		must.Equal(t, r.rotate(), company)

		r.plan.CASecret = ""
		must.Equal(t, r.rotate() == first, false)
	})

	t.Run("with the previous Secret pruned", func(t *testing.T) {
		r := begin(t, "pruned", true)
		must.Check(t, api.Delete(t.Context(), r.secret(r.plan.CASecret)))
		r.plan.CASecret = "pruned-second"
		second := r.putCA(r.plan.CASecret)
		must.Equal(t, r.rotate(), pki.ID(second.Certificate()))
	})

	t.Run("not while the new Secret vouches for the CA in use", func(t *testing.T) {
		r := begin(t, "vouches", true)
		inUse := r.secret(r.plan.CASecret).Data[certKey]
		r.plan.CASecret = "vouches-second"
		r.putCA(r.plan.CASecret)
		second := r.secret(r.plan.CASecret)
		second.Data[trustKey] = inUse
		must.Check(t, api.Update(t.Context(), second))
		must.Equal(t, r.reach(v1.CAPrepare, "").Next, nil)
		must.Equal(t, strings.Contains(r.last.fault.Message, "could never end"), true)
	})

	t.Run("in the same Secret, but only on request", func(t *testing.T) {
		r := begin(t, "same", true)
		r.reach(v1.CAPrepare, "")
		must.Equal(t, r.last.fault.Reason, v1.ReasonWaitingForCA)
		second := r.putCA(r.plan.CASecret)
		must.Equal(t, r.reach("", "").Next, nil)
		must.Equal(t, strings.Contains(r.last.fault.Message, "holds another CA"), true)
		must.Equal(t, r.rotate(), pki.ID(second.Certificate()))
	})
}

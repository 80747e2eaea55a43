//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestPodsWithBadInput(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "bad")

	c.scenario("ANameTooLong", func(t *testing.T) {
		c.key.Name = strings.Repeat("long", 11)
		c.apply(inPods())
		c.awaitStalled(v1.ReasonInvalidPlan, "metadata.name", "40 characters")
		expect(t, "objects", c.kubectlInNamespace("get", "secrets,services,etcdmembers", "-o", "name"), "")
		c.kubectlInNamespace("delete", "etcdlifecycleplan", c.key.Name)
		c.key.Name = "store"
	})

	c.scenario("ACAInAnotherNamespace", func(t *testing.T) {
		pair := must.Have(must.Have(pki.NewAuthority("ours"))(t).Export())(t)
		data, own := map[string]string{"tls.crt": string(pair.CertPEM), "tls.key": string(pair.KeyPEM)}, c.key.Namespace
		c.key.Namespace = namespace
		c.putSecret("company-ca", data)
		c.key.Namespace = own

		c.apply(inPods(oneMember, ownCA("company-ca"), suspended(true)))
		c.awaitWaiting(v1.ReasonSecretUnavailable, "there is no Secret company-ca in the namespace "+own)
		c.putSecret("store-client", map[string]string{"mine": "untouched"})
		c.putSecret("company-ca", data)
	})

	c.scenario("NamesThatAreTaken", func(t *testing.T) {
		c.awaitWaiting(v1.ReasonNameTaken, "Secret named store-client")
		expect(t, "the Secret", c.secret("-client").Data, map[string][]byte{"mine": []byte("untouched")})
		c.kubectlInNamespace("create", "service", "clusterip", "store-client", "--tcp=80")
		c.kubectlInNamespace("create", "configmap", "store-1", "--from-literal=mine=untouched")
		c.kubectlInNamespace("delete", "secret", "store-client")
		c.edit(suspended(false), template(`{"spec": {"nodeSelector": {"disk": "none"}}}`))

		c.awaitWaiting(v1.ReasonNameTaken, "Service named store-client")
		expect(t, "the Service's port", get(c, c.key.Namespace, "store-client", &corev1.Service{}).Spec.Ports[0].Port, 80)
		c.kubectlInNamespace("delete", "service", "store-client")
		c.awaitWaiting(v1.ReasonNameTaken, "ConfigMap named store-1")
		expect(t, "the ConfigMap", get(c, c.key.Namespace, "store-1", &corev1.ConfigMap{}).Data, map[string]string{"mine": "untouched"})
		c.kubectlInNamespace("delete", "configmap", "store-1")
	})

	c.scenario("NoNodeFits", func(*testing.T) {
		c.awaitWaiting(v1.ReasonHostError, "no node can take its pod", "selector")
		c.edit(template(`{"spec": {"tolerations": [{"operator": "Sometimes"}]}}`))
		c.awaitStalled(v1.ReasonInvalidPlan, "spec.pods.template", "tolerations")
		c.edit(template(`{"spec": {"serviceAccountName": "etcdplan-manager"}}`))
		c.awaitStalled(v1.ReasonInvalidPlan, "spec.pods.template.spec.serviceAccountName")
	})

	c.scenario("NoSuchStorageClass", func(t *testing.T) {
		c.edit(template(`{}`), storage("8Gi", "missing"), memberTimeout(2*aWhile))
		c.awaitWaiting(v1.ReasonHostError, "there is no StorageClass missing")
		c.edit(storage("8Gi", ""))
		c.awaitWaiting(v1.ReasonHostError, "no default StorageClass")
		c.edit(storage("8Gi", fixedClass), memberTimeout(time.Minute))
		c.awaitReady()
		c.awaitPods(1, v36)
		expect(t, "the CA that clients trust", c.secret("-client").Data["ca.crt"], get(c, c.key.Namespace, "company-ca", &corev1.Secret{}).Data["tls.crt"])
	})

	c.scenario("ChangesThatCannotWorkStopNothing", func(t *testing.T) {
		undisturbed := c.samePods()
		healthy := c.edit(toImage("e2e.invalid/etcd:{version}"))
		c.awaitWaiting(v1.ReasonImageUnavailable, "e2e.invalid/etcd:"+v36)
		c.edit(toImage("registry.k8s.io/etcd:" + v37 + "-0"))
		c.awaitWaiting(v1.ReasonImageUnavailable, "says that its version is")
		c.edit(revertTo(healthy), flag("no-such-flag", "1"))
		c.awaitStalled(v1.ReasonInvalidFlags, "no-such-flag")
		c.edit(revertTo(healthy), func(s *spec) { s.Pods, s.StaticPods = nil, &v1.StaticPods{} })
		c.awaitStalled(v1.ReasonInvalidPlan, "cannot switch")
		c.edit(revertTo(healthy), storage("12Gi", fixedClass))
		c.awaitWarning(v1.ReasonVolumeNotExpanded, "stays at 8Gi")
		c.edit(revertTo(healthy))
		c.awaitReady()
		must.Check(t, undisturbed())
	})

	c.scenario("APodTooLargeIsRolledBack", func(*testing.T) {
		healthy := c.edit(memberTimeout(20*time.Second), template(`{"spec": {"containers": [{"name": "etcd", "resources": {"requests": {"cpu": 900}}}]}}`))
		c.awaitStalled(v1.ReasonRolledBack, "Insufficient cpu")
		c.awaitPods(1, v36)
		c.edit(revertTo(healthy))
		c.awaitReady()
	})

	c.scenario("ALimitRangeRefusesOnlyOurOwnSizes", func(*testing.T) {
		c.kubectl(`{apiVersion: v1, kind: LimitRange, metadata: {name: least}, spec: {limits: [{type: Container, min: {memory: 100Mi}}]}}`,
			"-n", c.key.Namespace, "create", "-f", "-")
		c.edit(flag(freeTextFlag, "limited"))
		c.awaitReady()
	})

	crashingOn37 := func(s *spec) {
		s.Upgrade.Version, s.Upgrade.Images = v37, map[string]v1.Image{v37: v1.Image(crashingImage(v37))}
	}
	c.scenario("ALoneMemberRollsBackWhileItsDataAllows", func(*testing.T) {
		c.loadCrashing(c.allNodes(), v37)
		healthy := c.edit(memberTimeout(20*time.Second), crashingOn37)
		c.awaitStalled(v1.ReasonRolledBack, "told to crash")
		c.awaitPods(1, v36)
		c.edit(revertTo(healthy))
		c.awaitReady()
	})

	c.scenario("NoOlderEtcdStartsOnNewerData", func(*testing.T) {
		c.loadCrashing(c.allNodes(), v37, c.etcdBinary(v37)+"=/real-etcd")
		c.edit(memberTimeout(20*time.Second), crashingOn37)
		c.awaitStalled(v1.ReasonHalted, "past the point of no return", "The latest snapshot is")
		c.edit(memberTimeout(time.Minute), func(s *spec) { s.Upgrade.Images = nil })
		c.awaitReady()
		c.awaitPods(1, v37)
	})
}

//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

// chart is a cluster as Helm charts install it: one StatefulSet behind a headless Service.
const chart = `
{apiVersion: v1, kind: Service, metadata: {name: old}, spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: old}}}
---
{apiVersion: v1, kind: Service, metadata: {name: old-client}, spec: {type: NodePort, selector: {app: old}, ports: [{port: 2379}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: old}
spec:
  replicas: 3
  serviceName: old
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: old}}
  template:
    metadata: {labels: {app: old}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: data, emptyDir: {}}, {name: tls, secret: {secretName: old-tls}}]
      containers:
      - name: etcd
        image: registry.k8s.io/etcd:VERSION-0
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        volumeMounts: [{name: data, mountPath: /data}, {name: tls, mountPath: /tls}]
        readinessProbe: {httpGet: {port: 2381, path: /health}, periodSeconds: 1}
        command:
        - etcd
        - --name=$(NAME)
        - --data-dir=/data/etcd
        - --initial-cluster=old-0=https://old-0.DOMAIN:2380,old-1=https://old-1.DOMAIN:2380,old-2=https://old-2.DOMAIN:2380
        - --initial-advertise-peer-urls=https://$(NAME).DOMAIN:2380
        - --advertise-client-urls=https://$(NAME).DOMAIN:2379
        - --listen-peer-urls=https://0.0.0.0:2380
        - --listen-client-urls=https://0.0.0.0:2379
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --cert-file=/tls/tls.crt
        - --key-file=/tls/tls.key
        - --trusted-ca-file=/tls/ca.crt
        - --peer-cert-file=/tls/tls.crt
        - --peer-key-file=/tls/tls.key
        - --peer-trusted-ca-file=/tls/ca.crt
`

func (c *testCluster) expectMigration(t *testing.T) {
	t.Helper()
	c.createNamespace(t, "migration")
	domain := "old." + c.key.Namespace + ".svc.cluster.local"
	authority := must.Have(pki.NewAuthority("old-ca"))(t)
	leaf := must.Have(authority.Issue("old", []string{"old-0." + domain, "old-1." + domain, "old-2." + domain, nodePortAddress}))(t)
	c.putSecret("old-tls", map[string]string{"ca.crt": string(authority.CertPEM()), "tls.crt": string(leaf.CertPEM), "tls.key": string(leaf.KeyPEM)})
	c.kubectl(strings.NewReplacer("DOMAIN", domain, "VERSION", v36).Replace(chart), "-n", c.key.Namespace, "create", "-f", "-")
	c.kubectlInNamespace("rollout", "status", "--timeout=180s", "statefulset/old")

	credentials := must.Have(authority.ClientTLS(leaf))(t)
	urls := []string{fmt.Sprintf("https://%s:%d", nodePortAddress, get(c, c.key.Namespace, "old-client", &corev1.Service{}).Spec.Ports[0].NodePort)}
	old := etcd.NewClient(credentials)
	defer old.Close()
	c.within(promptly, func() error { return same("the old cluster serves", old.Probe(t.Context(), urls[0]).HasQuorum, true) })
	clusterID := old.Probe(t.Context(), urls[0]).ClusterID

	c.apply(inPods(suspended(true), func(s *spec) {
		s.Bootstrap.Join = &v1.Join{Endpoints: []string{"https://old-0." + domain + ":2379"}, SecretRef: &v1.SecretReference{Name: "old-tls"}}
	}))
	c.awaitWaiting(v1.ReasonBootstrapUnavailable, "etcdplan's members would not trust", "spec.pods.tls.secretRef")
	exported := must.Have(authority.Export())(t)
	c.putSecret("old-ca", map[string]string{"tls.crt": string(exported.CertPEM), "tls.key": string(exported.KeyPEM)})
	c.edit(ownCA("old-ca"), toVersion(v35))
	c.awaitStalled(v1.ReasonDowngradeNotAllowed)
	c.edit(toVersion(v36))
	c.awaitWaiting(v1.ReasonSuspended)
	expect(t, "members before the checks pass", len(old.Probe(t.Context(), urls[0]).Members), 3)

	// Clients list both Services before the migration begins.
	c.kubectlInNamespace("patch", "service", c.key.Name+"-client", "-p", `{"spec": {"type": "NodePort"}}`)
	urls = append(urls, fmt.Sprintf("https://%s:%d", nodePortAddress, get(c, c.key.Namespace, c.key.Name+"-client", &corev1.Service{}).Spec.Ports[0].NodePort))
	finish := rehearsal.NewWriter(credentials, func() []string { return urls }).Start(writeInterval)
	c.edit(suspended(false))
	plan := c.awaitReady()
	writes := finish(context.Background())
	t.Logf("%+v", writes)
	c.expectNoneLost(writes)

	c.expectSteps("Adopt AddLearner Promote AddLearner Promote AddLearner Promote RemoveMember RemoveMember MoveLeader RemoveMember Restart Restart MoveLeader Restart")
	c.awaitPods(3, v36)
	c.expectPeersOnly()
	expect(t, "the cluster's ID", plan.Status.ClusterID, clusterID)
	expect(t, "Bootstrapped", meta.IsStatusConditionTrue(plan.Status.Conditions, v1.BootstrappedCondition), true)
}

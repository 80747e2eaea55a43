//go:build e2e

package flux

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/config/crd"
	"github.com/etcdplan/etcdplan/test/must"
)

// These are the Kustomizations of examples/fleet.
const (
	stagingReady    kustomization = "etcd-staging-ready"
	productionSync  kustomization = "etcd-production"
	productionReady kustomization = "etcd-production-ready"
)

// inOneAPIServer gives each of the fleet's clusters a namespace, and takes production's windows away.
const inOneAPIServer = `
resources: [example]
patches:
- target: {name: etcd-staging}
  patch: |
    - {op: add, path: /spec/targetNamespace, value: staging}
- target: {name: etcd-staging-ready}
  patch: |
    - {op: add, path: /spec/healthChecks/0/namespace, value: staging}
- target: {name: etcd-production-ready}
  patch: |
    - {op: add, path: /spec/healthChecks/0/namespace, value: production}
- target: {name: etcd-production}
  patch: |
    - {op: add, path: /spec/targetNamespace, value: production}
    - op: add
      path: /spec/patches
      value:
      - target: {kind: EtcdLifecyclePlan}
        patch: |
          - {op: remove, path: /spec/windows}
`

func TestFleet(t *testing.T) {
	e := newEnv(t)
	for _, file := range must.Have(fs.Glob(crd.Bases, "bases/*.yaml"))(t) {
		e.installCRD(must.Have(crd.Bases.ReadFile(file))(t))
	}
	for _, name := range []string{"staging", "production"} {
		e.apply(namespace(name), fmt.Appendf(nil, "{apiVersion: v1, kind: Secret, metadata: {name: %s-kubeconfig, namespace: %s}, stringData: {value: %q}}",
			name, fluxNamespace, must.Have(os.ReadFile(e.kubeconfig))(t)))
	}
	e.watch(planKind)
	e.startEtcdplan()
	e.copyIn("plans")
	e.apply(e.customise("fleet", map[string]string{"kustomization.yaml": inOneAPIServer})...)

	staging, production := e.cluster("staging"), e.cluster("production")
	scenario := func(name string, body func()) {
		e.scenario(name, func() { staging.underWriter(func() { production.underWriter(body) }) })
	}
	scenario("StagingIsCreatedFirst", func() {
		commit := e.commitBase(v36)
		e.awaitApplied(productionReady, commit)
		e.expectInOrder("staging is met before production begins", staging.awaitReason(0, v1.ReasonReconciled, ""), e.awaitAttempt(productionSync, commit))
		for _, c := range []*cluster{staging, production} {
			c.expect(c.key.Namespace+"'s versions", c.versions(), []string{v36, v36, v36})
			c.expectSteps("CreateCluster AddLearner Promote AddLearner Promote")
		}
	})
	scenario("ARevertThatStagingRejectsStopsProduction", func() {
		commit := e.commitBase(v37)
		e.awaitApplied(productionSync, commit)
		production.awaitReason(0, v1.ReasonProgressing, "is soaking until")
		e.expect("production in mid-rollout", production.versions(), []string{v36, v36, v37})
		staging.expectSteps(upgrade)
		e.expectInOrder("staging is upgraded before production begins", staging.awaitReason(0, v1.ReasonReconciled, ""), e.awaitAttempt(productionSync, commit))

		e.awaitApplied(productionReady, e.revert())
		e.expect("production after the revert", production.versions(), []string{v36, v36, v36})
		production.expectSteps("Snapshot Restart Restart")
		staging.awaitReason(0, v1.ReasonDowngradeNotAllowed, "")
	})
	scenario("WhatStagingRejectsGoesNoFurther", func() {
		e.awaitFailure(stagingReady, e.commitBase("3.8.0"), meta.HealthCheckFailedReason, failedEarly)
		e.expect("production's verdict", e.reconcile(productionSync).ready().Reason, meta.DependencyNotReadyReason)
		e.expect("production's plan", production.plan().Spec.Upgrade.Version, v36)
	})
}

func (e *env) commitBase(version string) string {
	e.t.Helper()
	const path = "plans/base/plan.yaml"
	plan := must.Have(os.ReadFile(filepath.Join(e.repository, path)))(e.t)
	e.write(path, regexp.MustCompile(`version: \S+`).ReplaceAllString(string(plan), "version: "+version))
	return e.commit()
}

# Applies the plan to staging. It does not wait for the plan, so that Flux can apply a revert during a rollout.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-staging
  namespace: flux-system
spec:
  kubeConfig:
    secretRef:
      name: staging-kubeconfig
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./plans/staging
  interval: 10m
  retryInterval: 1m
  prune: true
---
# Reports whether staging's etcd matches its plan. Production gets a commit once this Kustomization is Ready on that commit.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-staging-ready
  namespace: flux-system
spec:
  dependsOn:
  - name: etcd-staging
  kubeConfig:
    secretRef:
      name: staging-kubeconfig
  sourceRef:
    kind: GitRepository
    name: flux-system
  # This Kustomization applies nothing, because the patch drops every object in the path.
  path: ./plans/staging
  patches:
  - target: {name: .*}
    patch: '{$patch: delete, kind: Any, metadata: {name: any}}'
  prune: false
  interval: 10m
  retryInterval: 1m
  healthChecks:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    namespace: etcdplan-system
    name: control-plane
  # The timeout must cover a whole rollout: members × versions to pass through × (memberTimeout + soak).
  # Flux's default is less than the interval.
  timeout: 2h
  # DowngradeNotAllowed counts as healthy. Staging rejects the revert of an upgrade that it has finished,
  # but that revert must still reach production, whose rollout may be in progress.
  # Do not let OutsideWindow pass here, or production would get a change before staging has run it.
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True' && c.reason != 'DowngradeNotAllowed')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'DowngradeNotAllowed'))

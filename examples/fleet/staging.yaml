# This does not wait for the plan, so that a revert is applied in mid-rollout.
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
# Production takes a commit once this is Ready on it.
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
  # It applies nothing: the patch drops whatever the path holds.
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
  # Allow members × versions on the way × (memberTimeout + soak). The default is less than the interval.
  timeout: 2h
  # Staging refuses the revert of an upgrade that it has finished. That revert must still reach
  # production, which may be in mid-rollout. Do not let OutsideWindow pass: production would go first.
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True' && c.reason != 'DowngradeNotAllowed')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'DowngradeNotAllowed'))

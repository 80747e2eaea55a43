# Takes a commit only once staging has met it, so one that fails in staging stops there.
# Flux compares the two revisions only because both have the same source.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-production
  namespace: flux-system
spec:
  dependsOn:
  - name: etcd-staging-ready
  kubeConfig:
    secretRef:
      name: production-kubeconfig
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./plans/production
  interval: 10m
  retryInterval: 1m
  prune: true
---
# This is for alerts, and holds nothing back.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-production-ready
  namespace: flux-system
spec:
  dependsOn:
  - name: etcd-production
  kubeConfig:
    secretRef:
      name: production-kubeconfig
  sourceRef:
    kind: GitRepository
    name: flux-system
  # It applies nothing: the patch drops whatever the path holds.
  path: ./plans/production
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
  # A plan that waits for its window counts as healthy.
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'OutsideWindow'))

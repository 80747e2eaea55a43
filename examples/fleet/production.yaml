# Applies a commit to production only once staging matches that commit, so a change that fails in
# staging stops there. Flux compares the two commits only if both Kustomizations have the same source.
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
# Reports whether production's etcd matches its plan. It is for alerts, and nothing depends on it.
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
  # This Kustomization applies nothing, because the patch drops every object in the path.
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
  # The timeout must cover a whole rollout: members × versions to pass through × (memberTimeout + soak).
  # Flux's default is less than the interval.
  timeout: 2h
  # A plan that waits for its maintenance window counts as healthy.
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'OutsideWindow'))

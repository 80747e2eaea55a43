# Takes a commit only once staging has met it, so one that staging refuses or rolls back stops there.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-production
  namespace: flux-system
spec:
  # Flux compares the two revisions only because both have the same source.
  dependsOn:
  - name: etcd-staging
  kubeConfig:
    secretRef:
      name: production-kubeconfig
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./plans/production
  interval: 10m
  retryInterval: 1m
  wait: true
  timeout: 2h
  prune: true
  # A plan that waits for its window counts as healthy.
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'OutsideWindow'))

# Applies the plan. Do not add `wait`, `healthChecks` or `dependsOn`. Flux applies no commit while it
# waits, so a revert would queue behind the rollout that it should stop.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./plans/production
  interval: 10m
  # The first apply fails until the Kustomization `etcdplan` has installed the CRD.
  retryInterval: 1m
  # Pruning is safe, because deleting a plan stops no member and deletes no data.
  prune: true

# The plan. Give this no `wait`, `healthChecks` or `dependsOn`: Flux applies no commit while it
# waits, so a revert would queue behind the very rollout that it should stop.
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
  # The first apply fails until `etcdplan` has installed the CRD.
  retryInterval: 1m
  # Deleting a plan destroys nothing.
  prune: true

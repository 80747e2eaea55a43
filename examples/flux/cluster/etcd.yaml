# The plan. This turns Ready when etcd has met it, and fails at once when it is Stalled.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd
  namespace: flux-system
spec:
  dependsOn:
  - name: etcdplan
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./plans/production
  interval: 10m
  retryInterval: 1m
  wait: true
  # Allow members × versions on the way × (memberTimeout + soak). The default is less than the interval.
  timeout: 2h
  # Deleting a plan destroys nothing.
  prune: true

# Whatever must not change while etcd does. It takes a commit only once `etcd` is Ready on it.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: apps
  namespace: flux-system
spec:
  dependsOn:
  - name: etcd
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./apps
  interval: 10m
  prune: true

# Give this no healthCheckExprs for windows: production would not wait for staging's rollout.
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
  wait: true
  timeout: 2h
  prune: true

# The controller and its CRDs, from a copy of config/ or your overlay of it.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcdplan
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./config/default
  images:
  - name: registry.invalid/etcdplan-controller
    # Set these to the release that you built and pushed. As they are, no node can pull the image.
    newName: registry.invalid/etcdplan-controller
    newTag: v0.1.0
  interval: 10m
  # Without the controller nothing lifts its hooks and guards, so uninstall it by hand.
  prune: false
  # There is no `wait`: the agent of a dead node would hold back the next commit.

# Installs the controller, the agents and the CRDs. Before you apply this file:
# - copy etcdplan's config/ directory into your repository, or point `path` at your overlay of it;
# - build a release, push its image, and name that image below. No image is published.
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
    # Set newName and newTag to your image. No node can pull from registry.invalid.
    newName: registry.invalid/etcdplan-controller
    newTag: v0.1.0
  interval: 10m
  # Release the plan and uninstall etcdplan by hand. After a prune, nothing would remove the hooks and guards.
  prune: false
  # Do not add `wait`, because the agent of a dead node would hold back the next commit.

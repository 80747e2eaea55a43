# Add this to `components` in the kustomization.yaml that `flux bootstrap` wrote.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- path: cancel-health-checks.yaml
  target:
    kind: Deployment
    name: kustomize-controller

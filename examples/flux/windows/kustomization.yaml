# Use this in place of ../cluster when the plan has windows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../cluster
patches:
- path: health.yaml

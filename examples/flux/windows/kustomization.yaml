# If the plan has spec.windows, apply this overlay in place of ../cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../cluster
patches:
- path: health.yaml

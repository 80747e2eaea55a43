# Only plans with spec.pods need this. Without it, run the manager with --pods=false.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- role.yaml
- binding.yaml

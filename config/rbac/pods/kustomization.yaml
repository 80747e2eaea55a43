# Only plans with spec.pods need this. It lets the manager read Secrets and create pods in every namespace,
# so config/default leaves it out. The manager takes it up without a restart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- role.yaml
- binding.yaml

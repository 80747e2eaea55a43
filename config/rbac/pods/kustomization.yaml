# Only plans with spec.pods need this role. It lets the controller read Secrets and create pods in every namespace,
# so config/default leaves it out. You can apply it without restarting the controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- role.yaml
- binding.yaml

# Flux on a management cluster promotes each commit from staging to production.
# Each cluster runs etcdplan, and has its kubeconfig in a Secret here, under the key `value`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- staging.yaml
- production.yaml

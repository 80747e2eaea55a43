# Flux on a management cluster promotes each commit from staging to production.
# Each cluster runs etcdplan. Its kubeconfig is in a Secret on the management cluster, under the key `value`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- staging.yaml
- production.yaml

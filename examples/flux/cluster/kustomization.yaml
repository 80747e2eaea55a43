# The Flux Kustomizations for one cluster. Their paths are in the repository that Flux was bootstrapped from.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- etcdplan.yaml
- etcd.yaml
- etcd-ready.yaml

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- bases/etcdplan.dev_etcdjournals.yaml
- bases/etcdplan.dev_etcdlifecycleplans.yaml
- bases/etcdplan.dev_etcdmembers.yaml

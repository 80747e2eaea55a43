# This installs etcdplan only for plans with spec.pods. It has no agent, and the controller can run on any node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- ../crd
- ../rbac
- ../rbac/pods
- ../manager
patches:
- target: {kind: Deployment, name: etcdplan-manager}
  patch: |
    - {op: remove, path: /spec/template/spec/nodeSelector}
    - op: replace
      path: /spec/template/spec/tolerations
      value:
      - {key: node.kubernetes.io/not-ready, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
      - {key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
    - {op: remove, path: /spec/template/spec/affinity}
    - {op: remove, path: /spec/template/spec/priorityClassName}

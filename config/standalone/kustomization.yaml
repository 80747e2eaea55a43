# For members in pods alone: no agent, and a manager that runs on any node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- ../crd
- ../rbac
- ../manager
patches:
- target: {kind: Deployment, name: etcdplan-manager}
  patch: |
    - {op: remove, path: /spec/template/spec/nodeSelector}
    - {op: remove, path: /spec/template/spec/tolerations}
    - {op: remove, path: /spec/template/spec/affinity}
    - {op: remove, path: /spec/template/spec/priorityClassName}
    - {op: replace, path: /spec/template/spec/topologySpreadConstraints/0/whenUnsatisfiable, value: ScheduleAnyway}
images:
- {name: etcdplan.dev/etcdplan-controller, newName: registry.invalid/etcdplan-controller}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: etcdplan-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: etcdplan-pods}
subjects:
- {kind: ServiceAccount, name: etcdplan-manager, namespace: etcdplan-system}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcdplan-manager
  namespace: etcdplan-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: etcdplan-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: etcdplan-manager}
subjects:
- {kind: ServiceAccount, name: etcdplan-manager, namespace: etcdplan-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcdplan-manager
  namespace: etcdplan-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcdplan-manager}
subjects:
- {kind: ServiceAccount, name: etcdplan-manager, namespace: etcdplan-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcdplan-manager
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcdplan-manager}
subjects:
- {kind: ServiceAccount, name: etcdplan-manager, namespace: etcdplan-system}

# etcdplan status takes a report's age from the manager's Lease, so whoever may read a plan needs
# that too. The Lease names one pod, and no plan.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: etcdplan-status
  namespace: etcdplan-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [etcdplan-manager]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcdplan-status
  namespace: etcdplan-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcdplan-status}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

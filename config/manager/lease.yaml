# `etcdplan status` reads the age of a plan's status from the controller's Lease, so everyone who may read a plan
# must also be able to read the Lease. The Lease names one pod, and no plan.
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

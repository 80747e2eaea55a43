apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcdplan-agent
  namespace: etcdplan-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: etcdplan-agent
  namespace: etcdplan-system
rules:
- apiGroups: [etcdplan.dev]
  resources: [etcdmembers]
  verbs: [get, watch]
# The admission policy in policy.yaml limits each agent to the EtcdMember of its own node.
- apiGroups: [etcdplan.dev]
  resources: [etcdmembers/status]
  verbs: [patch]
# The agent reads its own pod, and the mirror pods of its image checks.
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcdplan-agent
  namespace: etcdplan-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcdplan-agent}
subjects:
- {kind: ServiceAccount, name: etcdplan-agent, namespace: etcdplan-system}

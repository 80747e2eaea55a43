---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: etcdplan-manager
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - etcdplan.dev
  resources:
  - etcdjournals
  - etcdmembers
  verbs:
  - create
  - get
  - list
  - update
  - watch
- apiGroups:
  - etcdplan.dev
  resources:
  - etcdlifecycleplans
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - etcdplan.dev
  resources:
  - etcdlifecycleplans/status
  verbs:
  - patch

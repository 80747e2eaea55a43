# Recorded by: go test ./test/integration -run ArgoCDReads -record-argocd
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  creationTimestamp: "2026-12-25T18:06:35Z"
  generation: 1
  name: main
  namespace: test
  resourceVersion: "11"
  uid: dba4775b-3cee-4929-9e7d-d5e5f437ae5f
spec:
  managementState: Managed
  pods: {}
  replacement:
    policy: OnDelete
    unhealthyFor: 10m0s
  rollout:
    drain: Auto
    memberTimeout: 5m0s
    onFailure: Rollback
    soak: 0s
  scaling:
    joinTimeout: 15m0s
    members: 3
    strategy: HA
  snapshots:
    keep: 5
  upgrade:
    version: 3.6.17
status:
  observedGeneration: -1

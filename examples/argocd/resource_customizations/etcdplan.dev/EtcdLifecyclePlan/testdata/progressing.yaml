# Recorded by: go test ./test/integration -run ArgoCDReads -record-argocd
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  creationTimestamp: "2026-12-25T18:06:35Z"
  generation: 1
  name: main
  namespace: test
  resourceVersion: "21"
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
  conditions:
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: waiting for main-3 to report
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: waiting for main-3 to report
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: there is no cluster yet
    observedGeneration: 1
    reason: Bootstrapping
    status: "False"
    type: Available
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: the strategy HA needs 3 voting members
    observedGeneration: 1
    reason: Bootstrapping
    status: "False"
    type: Bootstrapped
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: there is no cluster yet
    observedGeneration: 1
    reason: Bootstrapping
    status: "False"
    type: FaultTolerant
  - lastTransitionTime: "2026-12-25T18:06:35Z"
    message: every live member runs the same configuration
    observedGeneration: 1
    reason: RevisionStable
    status: "True"
    type: RevisionStable
  gates:
  - message: the strategy HA needs 3 selected nodes, and has 2; add 1 node
    name: Hosts
    open: false
    reason: WaitingForHosts
  - name: Version
    open: true
  - message: checking etcd 3.6.17 and its flags
    name: Image
    open: false
    reason: Progressing
  healthy: 0/3
  nextStep:
    action: CreateCluster
    irreversible: false
    member: main-1
    tolerates: 0
    version: 3.6.17
    voters: 1
  observedGeneration: 1
  phase: Pending

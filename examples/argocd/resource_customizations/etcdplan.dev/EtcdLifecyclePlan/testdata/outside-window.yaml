# Recorded by: go test ./test/integration -run ArgoCDReads -record-argocd
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  creationTimestamp: "2026-12-25T18:06:35Z"
  generation: 5
  name: main
  namespace: test
  resourceVersion: "102"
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
    version: 3.7.4
  windows:
  - duration: 1h0m0s
    schedule: 0 6 * * *
    timeZone: UTC
status:
  clusterID: ced7991338e10ea4
  clusterVersion: "3.6"
  conditions:
  - lastTransitionTime: "2026-12-25T18:06:59Z"
    message: the next maintenance window opens at 2026-12-26T06:00:00Z; wait for it,
      or change spec.windows
    observedGeneration: 5
    reason: OutsideWindow
    status: "True"
    type: Reconciling
  - lastTransitionTime: "2026-12-25T18:06:59Z"
    message: the next maintenance window opens at 2026-12-26T06:00:00Z; wait for it,
      or change spec.windows
    observedGeneration: 5
    reason: OutsideWindow
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-25T18:06:53Z"
    message: 3 of 3 voting members healthy
    observedGeneration: 5
    reason: QuorumHeld
    status: "True"
    type: Available
  - lastTransitionTime: "2026-12-25T18:06:53Z"
    message: the cluster has reached the minimum number of voting members for its strategy
    observedGeneration: 5
    reason: Bootstrapped
    status: "True"
    type: Bootstrapped
  - lastTransitionTime: "2026-12-25T18:06:53Z"
    message: the cluster can lose 1 voting member
    observedGeneration: 5
    reason: SpareVote
    status: "True"
    type: FaultTolerant
  - lastTransitionTime: "2026-12-25T18:06:53Z"
    message: every live member runs the same configuration
    observedGeneration: 5
    reason: RevisionStable
    status: "True"
    type: RevisionStable
  gates:
  - name: Hosts
    open: true
  - name: Quorum
    open: true
  - name: Revision
    open: true
  - name: Endpoints
    open: true
  - name: Version
    open: true
  - name: Image
    open: true
  - name: Alarms
    open: true
  - message: the next maintenance window opens at 2026-12-26T06:00:00Z; wait for it,
      or change spec.windows
    name: Window
    open: false
    reason: OutsideWindow
  - message: etcdplan compares the members' data just before the step
    name: Sync
    open: false
    reason: Progressing
  - message: etcdplan must first save and verify a snapshot
    name: Snapshot
    open: false
    reason: Progressing
  healthy: 3/3
  leader: main-1
  members:
  - clientURL: https://127.0.0.1:27827
    healthy: true
    id: dff2744ff549e749
    leader: true
    learner: false
    name: main-1
    revision: 7ff423f9ea2b
    version: 3.6.17
  - clientURL: https://127.0.0.1:21081
    healthy: true
    id: a65545b3e01fd693
    leader: false
    learner: false
    name: main-2
    revision: 7ff423f9ea2b
    version: 3.6.17
  - clientURL: https://127.0.0.1:27429
    healthy: true
    id: bbf73e9fcc249076
    leader: false
    learner: false
    name: main-3
    revision: 7ff423f9ea2b
    version: 3.6.17
  nextStep:
    action: Restart
    irreversible: false
    member: main-2
    tolerates: 0
    version: 3.7.4
    voters: 3
  observedGeneration: 5
  phase: Upgrading
  version: 3.6.17

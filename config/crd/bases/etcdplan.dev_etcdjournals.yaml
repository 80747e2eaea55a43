---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: etcdjournals.etcdplan.dev
spec:
  group: etcdplan.dev
  names:
    kind: EtcdJournal
    listKind: EtcdJournalList
    plural: etcdjournals
    singular: etcdjournal
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterID
      name: Cluster
      type: string
    - jsonPath: .spec.sequence
      name: Sequence
      type: integer
    - jsonPath: .spec.step.action
      name: Step
      type: string
    - jsonPath: .spec.step.member
      name: Member
      type: string
    - jsonPath: .spec.failure.reason
      name: Failure
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EtcdJournal is the controller's memory of one cluster, named after its plan. Every
          write is a compare-and-swap. If it is deleted, it is rebuilt from the hosts.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: EtcdJournalSpec holds what cannot be observed.
            properties:
              baseline:
                description: Baseline is the last configuration on which every member
                  was healthy.
                properties:
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are spelt as Version knows them.
                    type: object
                  image:
                    description: Image is empty for the runtime's default.
                    type: string
                  legacy:
                    description: Legacy stands for another tool's manifest, as it
                      is, in place of Image and Flags.
                    type: boolean
                  revision:
                    description: Revision is the hash of the other fields.
                    type: string
                  template:
                    description: Template is the plan's pods.template, as JSON.
                    type: string
                  version:
                    type: string
                required:
                - revision
                - version
                type: object
              bootstrapped:
                description: Bootstrapped never turns false again.
                type: boolean
              checkedCompaction:
                description: |-
                  CheckedCompaction is the revision of the latest compaction whose hashes differed, once a
                  comparison has followed that up.
                format: int64
                type: integer
              clusterID:
                type: string
              comparison:
                description: Comparison is the latest comparison of the voters' data,
                  while a change is under way.
                properties:
                  at:
                    format: date-time
                    type: string
                  failure:
                    description: Failure is why it gave no result. Failures counts
                      those in a row, and sets the pause before the next try.
                    type: string
                  failures:
                    format: int32
                    type: integer
                  members:
                    description: Members are the IDs of the voters that were compared,
                      and of those that have copied their data since.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  outdated:
                    description: Outdated is true once a member has been restarted,
                      added or removed since.
                    type: boolean
                  requestedAt:
                    type: string
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend
                      and windows.
                    type: string
                required:
                - at
                - spec
                type: object
              divergence:
                description: Divergence records that members' hashes differed.
                properties:
                  requestedAt:
                    type: string
                  revision:
                    description: Revision is the key-value revision that was compared.
                    format: int64
                    type: integer
                  suspects:
                    description: Suspects are the IDs outside the majority, or all
                      of them where there is none.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  voters:
                    description: Voters is how many voters there were. When that changes,
                      hashes are compared again.
                    format: int32
                    type: integer
                required:
                - revision
                - suspects
                - voters
                type: object
              drained:
                description: Drained is the host that is cordoned for its member's
                  restart or removal.
                type: string
              exhaustedQuota:
                description: ExhaustedQuota is the quota, in bytes, under which NOSPACE
                  was raised.
                format: int64
                type: integer
              failure:
                description: |-
                  Failure is a rollout that failed. It stands until the plan asks for another rollout, the
                  member is listed for replacement, or a reconcile is requested.
                properties:
                  from:
                    type: string
                  listed:
                    description: Listed are the IDs that were listed for replacement
                      already.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  memberID:
                    type: string
                  message:
                    type: string
                  onFailure:
                    description: OnFailure is the plan's, as last seen.
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  reason:
                    description: Reason is RolledBack or Halted.
                    type: string
                  requestedAt:
                    type: string
                  rollout:
                    description: Rollout is the hash of the fields that decide what
                      members run, on their way from the version From.
                    type: string
                  secures:
                    description: Secures is true if a restart failed that only took
                      away a member's ability to found a cluster.
                    type: boolean
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend
                      and windows.
                    type: string
                required:
                - message
                - reason
                - spec
                type: object
              highest:
                description: |-
                  Highest is the highest key-value revision that was known when a member last failed, or a
                  step last began. Between those times only the manager's memory follows the revision.
                properties:
                  at:
                    format: date-time
                    type: string
                  clusterID:
                    type: string
                  memberID:
                    type: string
                  revision:
                    format: int64
                    type: integer
                required:
                - at
                - clusterID
                - memberID
                - revision
                type: object
              members:
                description: Members is the member list as a quorum last confirmed
                  it.
                items:
                  description: KnownMember is a member, with the clocks that run for
                    it.
                  properties:
                    clientURL:
                      type: string
                    dataLostSince:
                      description: DataLostSince is when its runner first found its
                        data gone.
                      format: date-time
                      type: string
                    exits:
                      description: Exits is its runner's count, as last seen.
                      format: int32
                      type: integer
                    foreign:
                      description: Foreign is set once another cluster's etcd has
                        answered at the member's address.
                      properties:
                        requestedAt:
                          type: string
                      type: object
                    id:
                      type: string
                    lapse:
                      description: Lapse is a voter's latest failure, together with
                        the earlier ones that led up to it.
                      properties:
                        exitPending:
                          description: ExitPending is true until its runner reports
                            an exit, which is then taken for the latest failure's.
                          type: boolean
                        failedAt:
                          description: FailedAt is when the latest began. RecoveredAt
                            is when it ended, and is not set while the voter is down.
                          format: date-time
                          type: string
                        failures:
                          format: int32
                          type: integer
                        recoveredAt:
                          format: date-time
                          type: string
                        since:
                          description: Since is when the first of them began. Like
                            UnhealthySince, it runs only while the rest hold a quorum.
                          format: date-time
                          type: string
                      required:
                      - failedAt
                      - failures
                      type: object
                    learner:
                      type: boolean
                    learnerSince:
                      description: LearnerSince starts joinTimeout.
                      format: date-time
                      type: string
                    name:
                      type: string
                    otherPeerURLs:
                      description: OtherPeerURLs are the rest of a member that has
                        several, with commas between them.
                      type: string
                    peerURL:
                      type: string
                    temporary:
                      description: Temporary marks a member that bootstrap.join takes
                        over from.
                      type: boolean
                    unhealthySince:
                      description: UnhealthySince starts unhealthyFor. It runs only
                        while the rest hold a quorum.
                      format: date-time
                      type: string
                    unplanned:
                      description: Unplanned marks a member that someone else added,
                        until the plan has room for it.
                      type: boolean
                  required:
                  - id
                  - peerURL
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              probation:
                description: Probation follows the member that restarted last, until
                  it has soaked.
                properties:
                  exits:
                    description: Exits is the runner's count when the soak began.
                    format: int32
                    type: integer
                  firstLapse:
                    description: FirstLapse starts a memberTimeout in which the member
                      must settle.
                    format: date-time
                    type: string
                  healthySince:
                    format: date-time
                    type: string
                  memberID:
                    type: string
                required:
                - memberID
                type: object
              recovery:
                description: |-
                  Recovery records that the cluster was restored from a snapshot, until it is clear that no
                  rollout would undo the restore.
                properties:
                  holding:
                    description: Holding is true once a rollout has been held.
                    type: boolean
                  matched:
                    description: Matched is true once the members have run what the
                      plan asks for.
                    type: boolean
                  requestedAt:
                    type: string
                type: object
              rewind:
                description: |-
                  Rewind records that the quorum lacks writes that had been acknowledged. No step is taken until
                  a person requests a reconcile.
                properties:
                  acceptedAt:
                    description: AcceptedAt is when a person gave those writes up.
                    format: date-time
                    type: string
                  ahead:
                    description: Ahead are the IDs of the voters that were not seen
                      to go back, and so may still have those writes.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  from:
                    description: From is the revision that had been reached, and To
                      is the one that the quorum then had.
                    format: int64
                    type: integer
                  givenUp:
                    description: GivenUp are the revisions of those writes that runners
                      still report of their members' data.
                    items:
                      format: int64
                      type: integer
                    type: array
                    x-kubernetes-list-type: atomic
                  requestedAt:
                    type: string
                  to:
                    format: int64
                    type: integer
                required:
                - from
                - to
                type: object
              runtime:
                description: Runtime is staticPods or pods. A cluster never changes
                  it.
                type: string
              sequence:
                description: Sequence is the number of the latest step.
                format: int64
                type: integer
              setback:
                description: Setback is a step that failed harmlessly, and is tried
                  again after a growing pause.
                properties:
                  action:
                    description: Action is what a step does. It is also the reason
                      of the step's Event.
                    type: string
                  count:
                    format: int32
                    type: integer
                  host:
                    type: string
                  message:
                    type: string
                  reason:
                    type: string
                  requestedAt:
                    type: string
                  retryAt:
                    format: date-time
                    type: string
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend
                      and windows.
                    type: string
                required:
                - action
                - count
                - host
                - message
                - reason
                - retryAt
                - spec
                type: object
              size:
                description: Size is the number of voters that repairs restore. Growth
                  beyond it is planned work.
                format: int32
                type: integer
              snapshot:
                description: SnapshotRecord is the latest verified snapshot.
                properties:
                  before:
                    description: Before is the version that it was taken for, and
                      empty once that change is over.
                    type: string
                  location:
                    type: string
                  memberID:
                    description: MemberID is the member whose data it holds.
                    type: string
                  takenAt:
                    format: date-time
                    type: string
                required:
                - location
                - takenAt
                type: object
              step:
                description: Step is the step in flight.
                properties:
                  action:
                    description: Action is what a step does. It is also the reason
                      of the step's Event.
                    type: string
                  config:
                    description: Config is what the member is to run, or what a snapshot
                      or downgrade prepares for.
                    properties:
                      flags:
                        additionalProperties:
                          type: string
                        description: Flags are spelt as Version knows them.
                        type: object
                      image:
                        description: Image is empty for the runtime's default.
                        type: string
                      legacy:
                        description: Legacy stands for another tool's manifest, as
                          it is, in place of Image and Flags.
                        type: boolean
                      revision:
                        description: Revision is the hash of the other fields.
                        type: string
                      template:
                        description: Template is the plan's pods.template, as JSON.
                        type: string
                      version:
                        type: string
                    required:
                    - revision
                    - version
                    type: object
                  endpoints:
                    description: Endpoints are those that an API server is to use.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  fromRevision:
                    type: string
                  heldUntil:
                    format: date-time
                    type: string
                  holder:
                    description: |-
                      Holder is the one manager that may call etcd for this step, until HeldUntil.
                      Then another may carry the same step on.
                    type: string
                  host:
                    description: Host is the host whose runner takes part.
                    type: string
                  irreversible:
                    description: 'Irreversible marks the point of no return: no member
                      stays on the old minor.'
                    type: boolean
                  member:
                    description: |-
                      Member is the member's name: the new leader for MoveLeader, and empty for a
                      step that concerns the whole cluster.
                    type: string
                  memberID:
                    type: string
                  phase:
                    description: Phase is the kind of work in hand.
                    type: string
                  restore:
                    description: Restore is the snapshot that a founder starts from.
                    properties:
                      secretRef:
                        description: |-
                          SecretRef names a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ca.crt
                          if the store has a private CA, and HTTPS_PROXY if it is reached through a proxy.
                        properties:
                          name:
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be the name of a Secret in the plan's
                                namespace
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - name
                        type: object
                      url:
                        description: URL is s3://BUCKET/PATH, with endpoint, region
                          and use_path_style as its query.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - secretRef
                    - url
                    type: object
                  secures:
                    description: Secures marks a restart that only takes away the
                      member's ability to found a cluster.
                    type: boolean
                  startedAt:
                    format: date-time
                    type: string
                  summary:
                    description: Summary says what the step does, and why.
                    type: string
                  takenAt:
                    description: TakenAt is when the runner was first seen to have
                      carried the instruction out.
                    format: date-time
                    type: string
                  tolerates:
                    description: |-
                      Tolerates is how many further failures the cluster survives during the step,
                      or -1 in an outage.
                    format: int32
                    type: integer
                  version:
                    description: Version is that member's version after the step.
                    type: string
                  voters:
                    description: Voters is the number of voters after the step.
                    format: int32
                    type: integer
                required:
                - action
                - irreversible
                - member
                - phase
                - startedAt
                - summary
                - tolerates
                - version
                - voters
                type: object
              stopped:
                description: Stopped is true from the step that stops every member
                  until the one that starts them.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources: {}

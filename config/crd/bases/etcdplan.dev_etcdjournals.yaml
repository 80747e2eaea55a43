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
          EtcdJournal is the controller's record of one cluster, and has the name of its plan. Do not edit it. The
          controller writes it only by compare-and-swap. If you delete it, the controller rebuilds it from the
          EtcdMembers.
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
            description: |-
              Spec holds what the controller cannot read from etcd, such as the step in progress and a rollout that has
              failed.
            properties:
              backup:
                description: Backup holds the identity and the progress of the cluster's
                  backups.
                properties:
                  bucket:
                    description: Bucket is the state of the backups in the bucket.
                      It is empty if the plan names no bucket.
                    properties:
                      confirmed:
                        description: Confirmed is true if the worker has reported
                          a current backup since it was turned on.
                        type: boolean
                      earliest:
                        description: Earliest is the earliest time that can be restored.
                        format: date-time
                        type: string
                      fault:
                        description: Fault is set while the worker reports an error,
                          is behind, or does not report.
                        properties:
                          message:
                            description: Message is the message of the condition BackedUp.
                            type: string
                          reason:
                            description: Reason is the reason of the condition BackedUp.
                              It is empty until the fault has lasted long enough to
                              report.
                            type: string
                          since:
                            description: Since is when the controller first saw the
                              fault.
                            format: date-time
                            type: string
                        required:
                        - since
                        type: object
                      lastSnapshot:
                        description: LastSnapshot is the newest verified snapshot.
                        properties:
                          bytes:
                            description: Bytes is the size of the file or the object.
                            format: int64
                            type: integer
                          clusterID:
                            description: ClusterID is the ID of the snapshot's cluster,
                              in hexadecimal.
                            type: string
                          location:
                            description: |-
                              Location is a URL, or NAME:PATH, where NAME is the node or the member that holds the file. In an EtcdMember,
                              it is only the path.
                            type: string
                          revision:
                            description: Revision is etcd's revision in the snapshot.
                            format: int64
                            type: integer
                          time:
                            description: Time is when the snapshot was taken.
                            format: date-time
                            type: string
                        required:
                        - bytes
                        - clusterID
                        - location
                        - revision
                        - time
                        type: object
                      lastTest:
                        description: LastTest is the result of the latest restore
                          test.
                        properties:
                          digestsOnly:
                            description: DigestsOnly is true if the test had no age
                              identity, and so checked only that each object is whole.
                            type: boolean
                          duration:
                            description: Duration is how long the test took.
                            type: string
                          hashRevision:
                            description: |-
                              HashRevision is the revision at which the restored data matched the source's hash. It is empty if the test
                              compared no hash.
                            format: int64
                            type: integer
                          message:
                            description: Message says what the test checked, or why
                              it failed.
                            type: string
                          passed:
                            description: Passed is true if the test found no fault.
                            type: boolean
                          revision:
                            description: Revision is etcd's revision that the test
                              restored.
                            format: int64
                            type: integer
                          time:
                            description: Time is when the test ended.
                            format: date-time
                            type: string
                        required:
                        - duration
                        - passed
                        - time
                        type: object
                      location:
                        description: Location is the URL of the cluster's folder in
                          the bucket.
                        type: string
                      retentionError:
                        description: RetentionError says why old backups cannot be
                          deleted.
                        type: string
                      test:
                        description: Test is the restore test in progress.
                        properties:
                          host:
                            description: Host names the EtcdMember that saves the
                              snapshot.
                            type: string
                          id:
                            description: ID identifies the task.
                            type: string
                          request:
                            description: Request is the value of the plan's annotation
                              etcdplan.dev/snapshot-request that the snapshot answers.
                            type: string
                          startedAt:
                            description: StartedAt is when the task began.
                            format: date-time
                            type: string
                        required:
                        - id
                        - startedAt
                        type: object
                      testFailures:
                        description: TestFailures is how many restore tests in a row
                          have failed. It sets the delay before the next test.
                        format: int32
                        type: integer
                      testedSettings:
                        description: TestedSettings is the hash of the settings with
                          which the latest restore test began.
                        type: string
                      testedSnapshot:
                        description: TestedSnapshot is the location of the newest
                          snapshot when the latest restore test began.
                        type: string
                    type: object
                  disks:
                    description: Disks is the state of the scheduled snapshots on
                      the members' disks. It is empty if the plan names a bucket.
                    properties:
                      failure:
                        description: Failure is set from a failed snapshot until the
                          next one succeeds.
                        properties:
                          hosts:
                            description: Hosts name the EtcdMembers that have failed
                              in this round.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          message:
                            description: Message says why the last snapshot of the
                              latest round failed.
                            type: string
                          retryAt:
                            description: RetryAt is when the next round may begin.
                            format: date-time
                            type: string
                          rounds:
                            description: Rounds is how many times in a row every member
                              has failed.
                            format: int32
                            type: integer
                        type: object
                      saved:
                        description: |-
                          Saved is the latest snapshot that succeeded. Its time is from the controller's clock, so that a node's wrong
                          clock causes no extra snapshots.
                        properties:
                          host:
                            description: Host names the EtcdMember that saves the
                              snapshot.
                            type: string
                          id:
                            description: ID identifies the task.
                            type: string
                          request:
                            description: Request is the value of the plan's annotation
                              etcdplan.dev/snapshot-request that the snapshot answers.
                            type: string
                          startedAt:
                            description: StartedAt is when the task began.
                            format: date-time
                            type: string
                        required:
                        - id
                        - startedAt
                        type: object
                      saving:
                        description: Saving is the snapshot in progress.
                        properties:
                          host:
                            description: Host names the EtcdMember that saves the
                              snapshot.
                            type: string
                          id:
                            description: ID identifies the task.
                            type: string
                          request:
                            description: Request is the value of the plan's annotation
                              etcdplan.dev/snapshot-request that the snapshot answers.
                            type: string
                          startedAt:
                            description: StartedAt is when the task began.
                            format: date-time
                            type: string
                        required:
                        - id
                        - startedAt
                        type: object
                    type: object
                  id:
                    description: ID is random, and names the cluster's folder in a
                      bucket. It never changes, and each EtcdMember has a copy.
                    type: string
                  lastRequest:
                    description: LastRequest is the answer to the latest value of
                      the plan's annotation etcdplan.dev/snapshot-request.
                    properties:
                      error:
                        description: Error says why no snapshot was saved. It is empty
                          after a success.
                        type: string
                      request:
                        description: Request identifies the request.
                        type: string
                    required:
                    - request
                    type: object
                  serial:
                    description: Serial is the number of the latest restore test,
                      or of the latest request to a member for a snapshot.
                    format: int64
                    type: integer
                  settings:
                    description: Settings are the plan's last valid spec.snapshots.
                      Backups continue with them while that field is invalid.
                    properties:
                      bucket:
                        description: Bucket is where backups go. Without it, snapshots
                          stay on the members' disks.
                        properties:
                          encryption:
                            description: Encryption holds the age keys for this location.
                              The default is spec.snapshots.encryption.
                            nullable: true
                            properties:
                              recipients:
                                description: Recipients are age public keys. The identity
                                  of any one recipient can decrypt a backup.
                                items:
                                  maxLength: 2048
                                  type: string
                                maxItems: 16
                                nullable: true
                                type: array
                                x-kubernetes-list-type: atomic
                              secretRef:
                                description: |-
                                  SecretRef names a Secret in the plan's namespace that holds age identities, for restore tests and for
                                  restores by the plan. Without it, a restore test checks only the digests of the encrypted objects.
                                nullable: true
                                properties:
                                  name:
                                    description: Name is the name of a Secret in the
                                      plan's namespace.
                                    maxLength: 253
                                    type: string
                                    x-kubernetes-validations:
                                    - message: must be the name of a Secret in the
                                        plan's namespace
                                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                                required:
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: a recipient is a secret key, which is now exposed;
                                make a new key with age-keygen, and give only its
                                public key here
                              rule: '!has(self.recipients) || self.recipients.all(r,
                                !r.contains(''AGE-SECRET-KEY-''))'
                          revision:
                            description: Revision is etcd's revision to restore, if
                              the URL names a prefix. The default is the newest point.
                            format: int64
                            minimum: 1
                            type: integer
                          secretRef:
                            description: |-
                              SecretRef names a Secret in the plan's namespace with the bucket's keys. Add ca.crt if the store has a
                              private CA, and HTTPS_PROXY if the store is reached through a proxy.
                            properties:
                              name:
                                description: Name is the name of a Secret in the plan's
                                  namespace.
                                maxLength: 253
                                type: string
                                x-kubernetes-validations:
                                - message: must be the name of a Secret in the plan's
                                    namespace
                                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                            required:
                            - name
                            type: object
                          serviceAccountName:
                            description: |-
                              ServiceAccountName names a ServiceAccount in the plan's namespace, whose cloud identity reaches the bucket
                              in place of keys. The ServiceAccount must have the label etcdplan.dev/backups: "true".
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be the name of a ServiceAccount in the
                                plan's namespace
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                          time:
                            description: |-
                              Time is the moment to restore, if the URL names a prefix. It is in RFC 3339, such as
                              2027-01-09T02:04:00Z. The default is the newest point.
                            format: date-time
                            type: string
                          url:
                            description: URL names one snapshot, or a prefix that
                              holds backups. It begins with s3://, gs:// or azblob://.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - url
                        type: object
                        x-kubernetes-validations:
                        - message: needs secretRef or serviceAccountName; give one
                          rule: has(self.secretRef) || has(self.serviceAccountName)
                        - message: time and revision exclude each other; remove one
                          rule: '!(has(self.time) && has(self.revision))'
                      changeInterval:
                        description: ChangeInterval is the time within which every
                          change is uploaded, or 0s.
                        maxLength: 64
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$
                        type: string
                      keep:
                        description: Keep is how many snapshots stay on each node
                          or volume.
                        format: int32
                        type: integer
                      retention:
                        description: Retention is how far back the bucket can restore.
                        maxLength: 64
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$
                        type: string
                      schedule:
                        description: Schedule is when a snapshot is taken. It is empty
                          for the default, which depends on the backups' ID.
                        type: string
                      testSchedule:
                        description: TestSchedule is when a restore test runs. It
                          is empty for the default, which depends on the backups'
                          ID.
                        type: string
                    required:
                    - changeInterval
                    - keep
                    - retention
                    type: object
                  since:
                    description: |-
                      Since is when backups were last turned on, or got another bucket or schedule. It is not set while the cluster
                      is released or stopped.
                    format: date-time
                    type: string
                required:
                - id
                type: object
              baseline:
                description: Baseline is the last configuration on which every member
                  was healthy. A rollback returns to the baseline.
                properties:
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are the plan's flags, in the spelling of this
                      version of etcd.
                    type: object
                  image:
                    description: Image is etcd's container image. It is empty if the
                      plan uses the default image.
                    type: string
                  legacy:
                    description: |-
                      Legacy is true if the configuration is another tool's manifest, unchanged. That manifest then takes the
                      place of image and flags.
                    type: boolean
                  revision:
                    description: Revision is the configuration hash, which covers
                      the other fields. It is not etcd's revision of the data.
                    type: string
                  template:
                    description: Template is the plan's spec.pods.template, as JSON.
                    type: string
                  trustedCAs:
                    description: |-
                      TrustedCAs has the IDs of the previous CA and the new CA, separated by a comma, while the member trusts both.
                      If it is empty, the member trusts only the CA that issues its certificates.
                    type: string
                  version:
                    description: Version is the version of etcd.
                    type: string
                required:
                - revision
                - version
                type: object
              bootstrapped:
                description: |-
                  Bootstrapped is true once the cluster has reached its strategy's minimum of voting members. It then stays
                  true.
                type: boolean
              change:
                description: Change counts the steps of the change that is under way.
                properties:
                  completed:
                    description: Completed is the number of steps that have succeeded.
                    format: int32
                    type: integer
                  failed:
                    description: |-
                      Failed is true if the count is that of a rollback. The count starts again when a rollout fails, and when it is
                      tried again.
                    type: boolean
                  from:
                    description: From is the version that the members ran before the
                      change.
                    type: string
                  goal:
                    description: Goal is a hash of the plan's fields that decide the
                      steps. The count starts again when that hash changes.
                    type: string
                required:
                - goal
                type: object
              checkedCompaction:
                description: |-
                  CheckedCompaction is the revision of the latest compaction at which the members' hashes differed, and after
                  which the controller has compared their data.
                format: int64
                type: integer
              clusterID:
                description: ClusterID is etcd's cluster ID, in hexadecimal.
                type: string
              compactsByDefault:
                description: |-
                  CompactsByDefault is true for a cluster in pods that keeps one hour of history, unless its plan has an
                  auto-compaction flag. It is set when etcdplan creates the cluster.
                type: boolean
              comparison:
                description: Comparison is the latest comparison of the voting members'
                  data during a change.
                properties:
                  alone:
                    description: |-
                      Alone is true if only one voting member was healthy, so that no data was read. Such a record no longer counts
                      once there are three voting members.
                    type: boolean
                  at:
                    description: At is when the controller compared the data, or tried
                      to.
                    format: date-time
                    type: string
                  failure:
                    description: Failure says why the comparison gave no result.
                    type: string
                  failures:
                    description: Failures is how many comparisons in a row gave no
                      result. It sets the delay before the next attempt.
                    format: int32
                    type: integer
                  members:
                    description: |-
                      Members are the IDs of the voting members that were compared, and of the members that have copied their data
                      since.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  outdated:
                    description: Outdated is true if a member has been restarted,
                      added or removed since the comparison.
                    type: boolean
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend,
                      windows, defragmentation and recovery.
                    type: string
                required:
                - at
                - spec
                type: object
              cure:
                description: Cure is the progress of the controller's cure of the
                  alarm NOSPACE.
                properties:
                  beganAt:
                    description: BeganAt is when the controller found the alarm.
                    format: date-time
                    type: string
                  bytes:
                    description: Bytes is the size that the largest database had then.
                    format: int64
                    type: integer
                  compactedAt:
                    description: CompactedAt is when that compaction began.
                    format: date-time
                    type: string
                  compactedTo:
                    description: CompactedTo is the revision of the cure's latest
                      compaction.
                    format: int64
                    type: integer
                  compactions:
                    description: Compactions is the number of the cure's compactions.
                    format: int32
                    type: integer
                  disarmed:
                    description: Disarmed is true once the cure has made room, and
                      has begun to disarm the alarm.
                    type: boolean
                  outranBackup:
                    description: OutranBackup is true if a compaction has deleted
                      changes that the backup worker had yet to upload.
                    type: boolean
                  revision:
                    description: Revision is etcd's revision when it stopped accepting
                      writes.
                    format: int64
                    type: integer
                required:
                - beganAt
                - bytes
                - revision
                type: object
              divergence:
                description: Divergence records that the hashes of the members' data
                  differed.
                properties:
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  revision:
                    description: Revision is the revision of the data at which the
                      hashes were compared.
                    format: int64
                    type: integer
                  suspects:
                    description: |-
                      Suspects are the IDs of the members whose data differs from the majority's. If there is no majority, every
                      compared member is listed.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  voters:
                    description: |-
                      Voters is the number of voting members at the comparison. When that number changes, the controller compares
                      the hashes again.
                    format: int32
                    type: integer
                required:
                - revision
                - suspects
                - voters
                type: object
              drained:
                description: Drained is the node that etcdplan has cordoned for the
                  restart or the removal of its member.
                type: string
              exhaustedQuota:
                description: ExhaustedQuota is the quota, in bytes, under which etcd
                  raised the alarm NOSPACE.
                format: int64
                type: integer
              failure:
                description: |-
                  Failure records a rollout that has failed. It stays until you change what the plan rolls out, ask to replace
                  the member, or request a reconcile.
                properties:
                  from:
                    description: From is the version at which the failed rollout started.
                    type: string
                  listed:
                    description: Listed are the member IDs whose replacement you had
                      already asked for when the rollout failed.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  memberID:
                    description: MemberID is the ID of the member that failed.
                    type: string
                  message:
                    description: Message says what failed.
                    type: string
                  onFailure:
                    description: |-
                      OnFailure is the plan's spec.rollout.onFailure, as the controller last saw it. Rollback returns every member
                      to what it ran before, and Halt takes no further step.
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  reason:
                    description: |-
                      Reason is RolledBack if etcdplan returns the members to the baseline, or Halted if it leaves them as they
                      are.
                    type: string
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  rollout:
                    description: |-
                      Rollout is a hash of the plan's fields that decide what the members run, on the upgrade path from the
                      version in the field from. An edit that changes this hash starts a new attempt.
                    type: string
                  secures:
                    description: |-
                      Secures is true if the only purpose of the failed restart was that the member could no longer start
                      from an empty data directory.
                    type: boolean
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend,
                      windows, defragmentation and recovery.
                    type: string
                required:
                - message
                - reason
                - spec
                type: object
              highest:
                description: |-
                  Highest is the highest revision of the data that was known when a member last failed, or when a step last
                  began. Between those times, the controller tracks the revision only in memory.
                properties:
                  at:
                    description: At is when the controller saw the revision.
                    format: date-time
                    type: string
                  clusterID:
                    description: ClusterID is the ID of the member's cluster.
                    type: string
                  memberID:
                    description: MemberID is the ID of the member that had the revision.
                    type: string
                  revision:
                    description: Revision is etcd's revision of the data.
                    format: int64
                    type: integer
                required:
                - at
                - clusterID
                - memberID
                - revision
                type: object
              members:
                description: Members is etcd's member list, as a quorum last confirmed
                  it, with the controller's timers for each member.
                items:
                  description: KnownMember is a member of etcd, with the controller's
                    timers for it.
                  properties:
                    clientURL:
                      description: ClientURL is the URL at which the member serves
                        clients.
                      type: string
                    dataLostSince:
                      description: DataLostSince is when the member's data was first
                        reported as lost.
                      format: date-time
                      type: string
                    defragmentation:
                      description: Defragmentation describes the latest attempt to
                        defragment the member.
                      properties:
                        at:
                          description: At is when the member was last restarted for
                            a defragmentation. It is not set if every attempt was
                            refused.
                          format: date-time
                          type: string
                        bytes:
                          description: Bytes is the size of the member's file before
                            that restart.
                          format: int64
                          type: integer
                        failure:
                          description: Failure says why the latest attempt has not
                            shrunk the file.
                          type: string
                        failures:
                          description: Failures is how many attempts in a row have
                            failed.
                          format: int32
                          type: integer
                        requestedAt:
                          description: |-
                            RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                            recorded. A different value means that you have requested a reconcile since.
                          type: string
                        retryAt:
                          description: RetryAt is when etcdplan may try again after
                            the failure.
                          format: date-time
                          type: string
                        spec:
                          description: Spec is the hash of the plan's spec, without
                            suspend, windows, defragmentation and recovery.
                          type: string
                      required:
                      - spec
                      type: object
                    exits:
                      description: Exits is the value of status.exits in the member's
                        EtcdMember, as the controller last saw it.
                      format: int32
                      type: integer
                    foreign:
                      description: |-
                        Foreign is set once another cluster's etcd has answered at the member's address. It stays until you request
                        a reconcile.
                      properties:
                        requestedAt:
                          description: |-
                            RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                            recorded. A different value means that you have requested a reconcile since.
                          type: string
                      type: object
                    id:
                      description: ID is the member's ID, in hexadecimal.
                      type: string
                    lapse:
                      description: Lapse records the member's recent failures, to
                        detect a member that keeps failing.
                      properties:
                        exitPending:
                          description: |-
                            ExitPending is true until the EtcdMember reports an exit of etcd. That exit then counts as part of the
                            latest failure, and not as a new failure.
                          type: boolean
                        failedAt:
                          description: FailedAt is when the latest failure began.
                          format: date-time
                          type: string
                        failures:
                          description: Failures is the number of failures in the series.
                          format: int32
                          type: integer
                        recoveredAt:
                          description: RecoveredAt is when the latest failure ended.
                            It is not set while the member is down.
                          format: date-time
                          type: string
                        since:
                          description: |-
                            Since is when the first failure began. Like unhealthySince, it counts only while the other members have a
                            quorum.
                          format: date-time
                          type: string
                      required:
                      - failedAt
                      - failures
                      type: object
                    learner:
                      description: Learner is true if the member receives the data,
                        but does not vote yet.
                      type: boolean
                    learnerSince:
                      description: |-
                        LearnerSince is when the member was first seen as a learner. The plan's spec.scaling.joinTimeout counts from
                        this time.
                      format: date-time
                      type: string
                    name:
                      description: Name is the member's name. It is empty until the
                        member has started for the first time.
                      type: string
                    otherPeerURLs:
                      description: OtherPeerURLs are the remaining peer URLs of a
                        member that has several, separated by commas.
                      type: string
                    peerURL:
                      description: PeerURL is the URL at which the other members reach
                        the member.
                      type: string
                    removalUnconfirmed:
                      description: |-
                        RemovalUnconfirmed is true if the step to remove the member was cancelled while no quorum could tell whether
                        it had taken effect.
                      type: boolean
                    temporary:
                      description: Temporary is true for a member of the cluster that
                        the plan's spec.bootstrap.join migrates from.
                      type: boolean
                    unhealthySince:
                      description: |-
                        UnhealthySince is when the member became unhealthy. The plan's spec.replacement.unhealthyFor counts from
                        this time, and only while the other members have a quorum.
                      format: date-time
                      type: string
                    unplanned:
                      description: Unplanned is true for a member that another tool
                        added, until the plan has room for that member.
                      type: boolean
                  required:
                  - id
                  - peerURL
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              membersUnconfirmed:
                description: |-
                  MembersUnconfirmed is true while Members comes only from the hosts' reports, because the cluster has had no
                  quorum since it was adopted. Members that the hosts report later are added.
                type: boolean
              order:
                description: Order says what has become of the plan's spec.recovery.
                properties:
                  digest:
                    description: Digest is the hash of spec.recovery. A block with
                      another hash is a new order.
                    type: string
                  earlier:
                    description: |-
                      Earlier has the hashes of the latest blocks before this block, newest first. If one of those blocks comes back,
                      as after a git revert, it is refused.
                    items:
                      type: string
                    type: array
                  ignored:
                    description: |-
                      Ignored is true if the order did not name the plan's cluster at that time. Such an order never acts, even if a
                      later cluster gets the same ID.
                    type: boolean
                  refusal:
                    description: Refusal says why the order does not act. It stays
                      until you edit spec.recovery.
                    type: string
                  seenAt:
                    description: SeenAt is when the controller first saw the order.
                    format: date-time
                    type: string
                required:
                - digest
                - seenAt
                type: object
              probation:
                description: |-
                  Probation tracks the soak of the member that restarted last. That member must stay healthy for the plan's
                  spec.rollout.soak.
                properties:
                  exits:
                    description: Exits is the value of status.exits in the member's
                      EtcdMember when the soak began.
                    format: int32
                    type: integer
                  firstLapse:
                    description: |-
                      FirstLapse is when the member first became unhealthy during the soak. If that happens again more than the
                      plan's spec.rollout.memberTimeout later, the rollout fails.
                    format: date-time
                    type: string
                  healthySince:
                    description: HealthySince is when the member last became healthy.
                      The soak counts from this time.
                    format: date-time
                    type: string
                  memberID:
                    description: MemberID is the ID of the member that is soaking.
                    type: string
                required:
                - memberID
                type: object
              recovered:
                description: Recovered records the latest recovery or restore, and
                  the clusters that have been replaced.
                properties:
                  clusterID:
                    description: ClusterID is the ID of the cluster that the recovery
                      started.
                    type: string
                  growing:
                    description: |-
                      Growing is true until the cluster has the planned number of voting members again. Until then, adding a member
                      is a repair.
                    type: boolean
                  replaced:
                    description: |-
                      Replaced are the IDs of the clusters that this recovery and the earlier recoveries have replaced. No member of
                      those clusters counts any more.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - clusterID
                type: object
              recovery:
                description: |-
                  Recovery records that the cluster was restored from a snapshot. It stays until it is clear that no rollout
                  would undo the restore.
                properties:
                  holding:
                    description: Holding is true once etcdplan has held back a rollout
                      because of the restore.
                    type: boolean
                  matched:
                    description: Matched is true once the members have run what the
                      plan asks for since the restore.
                    type: boolean
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  spec:
                    description: |-
                      Spec is the hash of the plan's spec, as the controller last saw it. A request to reconcile that arrives with
                      another spec has come from git, unless a rollout was being held.
                    type: string
                type: object
              reportedCures:
                additionalProperties:
                  format: date-time
                  type: string
                description: ReportedCures holds, for each node, the end of its agent's
                  latest cure that has had its Event.
                type: object
              rewind:
                description: |-
                  Rewind records that the quorum lacks writes that etcd had acknowledged. etcdplan takes no step until you
                  request a reconcile.
                properties:
                  acceptedAt:
                    description: AcceptedAt is when you accepted the loss of the writes,
                      by requesting a reconcile.
                    format: date-time
                    type: string
                  ahead:
                    description: |-
                      Ahead are the IDs of the voting members whose revision was not seen to go back. They may still have the lost
                      writes.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  from:
                    description: From is the revision that the cluster had reached.
                    format: int64
                    type: integer
                  givenUp:
                    description: |-
                      GivenUp are the revisions of lost writes that EtcdMembers still report in status.dataRevision. The
                      controller ignores those reports.
                    items:
                      format: int64
                      type: integer
                    type: array
                    x-kubernetes-list-type: atomic
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  to:
                    description: To is the lower revision that the quorum had afterwards.
                    format: int64
                    type: integer
                required:
                - from
                - to
                type: object
              runtime:
                description: Runtime is the deployment mode, staticPods or pods. It
                  never changes for a cluster.
                type: string
              sequence:
                description: Sequence identifies the latest step. It only grows, and
                  is not the number that the plan's status shows.
                format: int64
                type: integer
              setback:
                description: |-
                  Setback records a step that failed without harm. etcdplan tries the step again after a delay that grows with
                  each failure.
                properties:
                  action:
                    description: Action is the action of the step that failed.
                    type: string
                  count:
                    description: Count is how many times in a row the step has failed.
                    format: int32
                    type: integer
                  host:
                    description: Host names the node or the member's pod on which
                      the step failed.
                    type: string
                  message:
                    description: Message says what failed.
                    type: string
                  reason:
                    description: Reason is the reason that the plan reports for the
                      failure.
                    type: string
                  requestedAt:
                    description: |-
                      RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
                      recorded. A different value means that you have requested a reconcile since.
                    type: string
                  retryAt:
                    description: RetryAt is when etcdplan may try the step again.
                    format: date-time
                    type: string
                  spec:
                    description: Spec is the hash of the plan's spec, without suspend,
                      windows, defragmentation and recovery.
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
                description: |-
                  Size is the number of voting members that repairs restore. Adding members beyond this number is a planned
                  change.
                format: int32
                type: integer
              snapshot:
                description: Snapshot is the latest verified snapshot.
                properties:
                  before:
                    description: |-
                      Before is the target version of the change that the snapshot was taken for. It is empty once that change is
                      over.
                    type: string
                  location:
                    description: Location is the snapshot's URL, or its path with
                      the node or the member that holds it.
                    type: string
                  memberID:
                    description: MemberID is the ID of the member whose data the snapshot
                      holds.
                    type: string
                  takenAt:
                    description: TakenAt is when the snapshot was taken.
                    format: date-time
                    type: string
                required:
                - location
                - takenAt
                type: object
              step:
                description: Step is the step in progress. While it is set, no other
                  step begins.
                properties:
                  action:
                    description: Action is what the step does, such as Snapshot, Restart,
                      MoveLeader, AddLearner, Promote or RemoveMember.
                    type: string
                  caStage:
                    description: CAStage is the stage to which the step RotateCA brings
                      the members.
                    type: string
                  config:
                    description: Config is the configuration that the member will
                      run, or that a snapshot or a downgrade prepares for.
                    properties:
                      flags:
                        additionalProperties:
                          type: string
                        description: Flags are the plan's flags, in the spelling of
                          this version of etcd.
                        type: object
                      image:
                        description: Image is etcd's container image. It is empty
                          if the plan uses the default image.
                        type: string
                      legacy:
                        description: |-
                          Legacy is true if the configuration is another tool's manifest, unchanged. That manifest then takes the
                          place of image and flags.
                        type: boolean
                      revision:
                        description: Revision is the configuration hash, which covers
                          the other fields. It is not etcd's revision of the data.
                        type: string
                      template:
                        description: Template is the plan's spec.pods.template, as
                          JSON.
                        type: string
                      trustedCAs:
                        description: |-
                          TrustedCAs has the IDs of the previous CA and the new CA, separated by a comma, while the member trusts both.
                          If it is empty, the member trusts only the CA that issues its certificates.
                        type: string
                      version:
                        description: Version is the version of etcd.
                        type: string
                    required:
                    - revision
                    - version
                    type: object
                  defragment:
                    description: Defragment has the sizes of the member's database
                      before its defragmentation.
                    properties:
                      bytes:
                        description: Bytes is the size of the database's file.
                        format: int64
                        type: integer
                      bytesInUse:
                        description: BytesInUse is the part of the file that holds
                          data. The member's disk needs that much room for the new
                          file.
                        format: int64
                        type: integer
                    required:
                    - bytes
                    - bytesInUse
                    type: object
                  description:
                    description: Description says in words what the step changes.
                      It names flags, but never their values.
                    type: string
                  endpoints:
                    description: Endpoints are the client URLs that an API server
                      will use.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  fromRevision:
                    description: FromRevision is the member's configuration hash before
                      a restart.
                    type: string
                  heldUntil:
                    description: |-
                      HeldUntil is when the holder's right to call etcd ends. After that, another controller process may continue
                      the same step.
                    format: date-time
                    type: string
                  holder:
                    description: Holder identifies the only controller process that
                      may call etcd for this step, until heldUntil.
                    type: string
                  host:
                    description: Host names the EtcdMember that receives the step's
                      instruction.
                    type: string
                  irreversible:
                    description: |-
                      Irreversible is true for the point of no return, which leaves no member on the old minor version. After that
                      step, etcdplan cannot roll back automatically.
                    type: boolean
                  member:
                    description: |-
                      Member is the name of the member that the step acts on. It is the new leader for MoveLeader, and empty for a
                      step of the whole cluster.
                    type: string
                  memberID:
                    description: MemberID is the ID of the member that the step acts
                      on.
                    type: string
                  phase:
                    description: Phase is the kind of work that the step belongs to,
                      as in the plan's status.phase.
                    type: string
                  recovery:
                    description: Recovery says how far the step Recover has come.
                    properties:
                      order:
                        description: Order is the hash of the spec.recovery that the
                          step carries out.
                        type: string
                      prepared:
                        description: Prepared describes the new cluster's data, once
                          that has been verified.
                        properties:
                          clusterID:
                            description: ClusterID is the ID that the new cluster
                              will have.
                            type: string
                          id:
                            description: ID is the ID of the attempt for which the
                              data was prepared.
                            type: string
                          revision:
                            description: Revision is the last revision of the replaced
                              cluster that the data holds.
                            format: int64
                            type: integer
                          time:
                            description: Time is when the replaced cluster had that
                              revision, if the source records it.
                            format: date-time
                            type: string
                          version:
                            description: Version is the minor version of etcd that
                              the data is from, such as 3.6, if the data records it.
                            type: string
                        required:
                        - clusterID
                        - id
                        - revision
                        type: object
                      since:
                        description: Since is when the stage began.
                        format: date-time
                        type: string
                      source:
                        description: Source says where the data comes from.
                        type: string
                      stage:
                        description: |-
                          Stage is the part of the step that is in progress.
                          - Fence: the members are stopping.
                          - Prepare: the new cluster's data is being built and verified.
                          - Start: the new cluster's first member has been told to start.
                          - Serve: the old cluster has been replaced, and the first member is starting.
                        type: string
                      task:
                        description: Task is what the instructions say about the recovery.
                        properties:
                          from:
                            description: |-
                              From says where the data comes from. It is not set for the task Retire.
                              - Survivor: this member's own log.
                              - Backup: the instruction's bucket, or the field snapshot.
                            enum:
                            - Survivor
                            - Backup
                            type: string
                          highestRevision:
                            description: |-
                              HighestRevision is the highest revision that the replaced cluster is known to have reached. The new cluster
                              starts far above it.
                            format: int64
                            type: integer
                          id:
                            description: ID identifies one attempt at the recovery.
                              The task Recover starts only data that was prepared
                              under the same ID.
                            type: string
                          replaces:
                            description: Replaces is the ID of the cluster that the
                              recovery replaces.
                            type: string
                          snapshot:
                            description: Snapshot is the path of a snapshot on this
                              member's disk, as status.snapshots lists it.
                            type: string
                        required:
                        - id
                        - replaces
                        type: object
                    required:
                    - order
                    - since
                    - stage
                    - task
                    type: object
                  restore:
                    description: Restore is the snapshot from which the first member
                      of a new cluster is restored.
                    properties:
                      encryption:
                        description: Encryption holds the age keys for this location.
                          The default is spec.snapshots.encryption.
                        nullable: true
                        properties:
                          recipients:
                            description: Recipients are age public keys. The identity
                              of any one recipient can decrypt a backup.
                            items:
                              maxLength: 2048
                              type: string
                            maxItems: 16
                            nullable: true
                            type: array
                            x-kubernetes-list-type: atomic
                          secretRef:
                            description: |-
                              SecretRef names a Secret in the plan's namespace that holds age identities, for restore tests and for
                              restores by the plan. Without it, a restore test checks only the digests of the encrypted objects.
                            nullable: true
                            properties:
                              name:
                                description: Name is the name of a Secret in the plan's
                                  namespace.
                                maxLength: 253
                                type: string
                                x-kubernetes-validations:
                                - message: must be the name of a Secret in the plan's
                                    namespace
                                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: a recipient is a secret key, which is now exposed;
                            make a new key with age-keygen, and give only its public
                            key here
                          rule: '!has(self.recipients) || self.recipients.all(r, !r.contains(''AGE-SECRET-KEY-''))'
                      revision:
                        description: Revision is etcd's revision to restore, if the
                          URL names a prefix. The default is the newest point.
                        format: int64
                        minimum: 1
                        type: integer
                      secretRef:
                        description: |-
                          SecretRef names a Secret in the plan's namespace with the bucket's keys. Add ca.crt if the store has a
                          private CA, and HTTPS_PROXY if the store is reached through a proxy.
                        properties:
                          name:
                            description: Name is the name of a Secret in the plan's
                              namespace.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be the name of a Secret in the plan's
                                namespace
                              rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        required:
                        - name
                        type: object
                      serviceAccountName:
                        description: |-
                          ServiceAccountName names a ServiceAccount in the plan's namespace, whose cloud identity reaches the bucket
                          in place of keys. The ServiceAccount must have the label etcdplan.dev/backups: "true".
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a ServiceAccount in the plan's
                            namespace
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      time:
                        description: |-
                          Time is the moment to restore, if the URL names a prefix. It is in RFC 3339, such as
                          2027-01-09T02:04:00Z. The default is the newest point.
                        format: date-time
                        type: string
                      url:
                        description: URL names one snapshot, or a prefix that holds
                          backups. It begins with s3://, gs:// or azblob://.
                        maxLength: 1024
                        minLength: 1
                        type: string
                    required:
                    - url
                    type: object
                    x-kubernetes-validations:
                    - message: needs secretRef or serviceAccountName; give one
                      rule: has(self.secretRef) || has(self.serviceAccountName)
                    - message: time and revision exclude each other; remove one
                      rule: '!(has(self.time) && has(self.revision))'
                  secures:
                    description: |-
                      Secures is true for a restart whose only purpose is that the member can no longer start
                      from an empty data directory.
                    type: boolean
                  startedAt:
                    description: StartedAt is when the step began.
                    format: date-time
                    type: string
                  summary:
                    description: Summary says what the step does, and why.
                    type: string
                  takenAt:
                    description: TakenAt is when the controller first saw that the
                      instruction had been carried out.
                    format: date-time
                    type: string
                  tolerates:
                    description: Tolerates is how many more failures the cluster survives
                      during the step. It is -1 if the step is an outage.
                    format: int32
                    type: integer
                  trustedCAs:
                    description: TrustedCAs is set if an API server restarts to trust
                      these CAs.
                    type: string
                  version:
                    description: Version is that member's version after the step.
                    type: string
                  voters:
                    description: Voters is the number of voting members after the
                      step.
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
              stepDurations:
                additionalProperties:
                  type: string
                description: |-
                  StepDurations holds, for each action, how long its latest successful step took. It serves only to estimate the
                  time that a change has left.
                type: object
              stopped:
                description: Stopped is true from the step that stops every member
                  until the step that starts them again.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources: {}

---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: etcdmembers.etcdplan.dev
spec:
  group: etcdplan.dev
  names:
    kind: EtcdMember
    listKind: EtcdMemberList
    plural: etcdmembers
    singular: etcdmember
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.etcdplan\.dev/cluster
      name: Cluster
      type: string
    - jsonPath: .status.memberID
      name: ID
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.config.version
      name: Version
      type: string
    - jsonPath: .status.config.revision
      name: Revision
      type: string
    - jsonPath: .status.data
      name: Data
      type: string
    - jsonPath: .status.exits
      name: Exits
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.error
      name: Error
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EtcdMember carries the controller's instruction to one node or member's pod, and carries a report back. It has
          the name of that node or member. On a node, the agent carries out the instruction and reports. For a member's
          pod, the controller does both.

          Do not edit an EtcdMember. It exists before its etcd does, and deleting it stops no member.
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
            description: Spec is what the controller asks of the node or the member's
              pod.
            properties:
              adoptedFlags:
                additionalProperties:
                  type: string
                description: |-
                  AdoptedFlags are the flags that the cluster had before any plan's flags. If a node joined with the plan's
                  flags already set, they tell its agent which value to restore when you remove a flag from the plan.
                type: object
              backupID:
                description: |-
                  BackupID is a copy of the EtcdJournal's spec.backup.id. The controller uses the copy to rebuild a deleted
                  EtcdJournal, and the agent ignores it.
                type: string
              backupLocation:
                description: |-
                  BackupLocation is the URL of the cluster's backups. The node's agent remembers it, so that `etcdplan recover`
                  finds the backups with no API server.
                type: string
              baseline:
                description: |-
                  Baseline is the configuration that a rollback would restore. It is set during a rollout, so that the agent
                  keeps that image on the node.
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
              caRotation:
                description: CARotation is the stage of a CA rotation to reach. It
                  is no instruction, because no stage stops a member.
                properties:
                  ca:
                    description: CA is the ID of the new CA. If it is empty in the
                      stage Prepare, the new CA is created here.
                    type: string
                  encryptFor:
                    description: EncryptFor lists the status.certificates.recipient
                      of each node that lacks the new CA.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  encrypted:
                    description: Encrypted is the new CA with its key, which another
                      node has encrypted for this node.
                    format: byte
                    type: string
                  issuedAfter:
                    description: IssuedAfter is the plan's spec.certificates.caIssuedAfter.
                    format: date-time
                    type: string
                  stage:
                    description: |-
                      Stage is the stage to reach.
                      - Prepare: get the new CA, and change no file that is in use.
                      - Issue: issue every certificate from the new CA. The previous CA still vouches for the serving certificate.
                      - Retire: serve with a certificate for which only the new CA vouches.
                      - Forget: delete the CA that no member trusts any more.
                    type: string
                required:
                - stage
                type: object
              checks:
                description: |-
                  Checks are configurations to test before a restart, without affecting the running etcd. The results are in
                  status.checks.
                items:
                  description: MemberConfig is the configuration that a plan declares
                    for a member. It does not include the member list.
                  properties:
                    flags:
                      additionalProperties:
                        type: string
                      description: Flags are the plan's flags, in the spelling of
                        this version of etcd.
                      type: object
                    image:
                      description: Image is etcd's container image. It is empty if
                        the plan uses the default image.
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
                type: array
                x-kubernetes-list-type: atomic
              committedQuota:
                description: |-
                  CommittedQuota lets the node's agent forget a status.raisedQuota of at most this many bytes, because the plan
                  has declared that much.
                format: int64
                type: integer
              compactsByDefault:
                description: |-
                  CompactsByDefault is a copy of that field of the EtcdJournal. The controller uses the copy to rebuild a deleted
                  EtcdJournal.
                type: boolean
              fence:
                description: |-
                  Fence keeps the member stopped, with its data, while a recovery replaces its cluster. If the fence is removed,
                  the member starts again. It is not set on a control plane, where the agents stop each other.
                properties:
                  clusterID:
                    description: ClusterID is the ID of the cluster that is being
                      replaced. A member of any other cluster ignores the fence.
                    type: string
                  readLog:
                    description: ReadLog asks for status.log once the member has stopped.
                    type: boolean
                required:
                - clusterID
                type: object
              instruction:
                description: Instruction is the latest task to carry out. Without
                  an instruction, the member stays as it is.
                properties:
                  bucket:
                    description: |-
                      Bucket is where the task Snapshot stores the snapshot, or the object from which the task Found restores the
                      first member.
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
                  clusterID:
                    description: ClusterID is the ID of the cluster that the instruction
                      is meant for.
                    type: string
                  config:
                    description: Config is the configuration that the member will
                      run.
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
                    description: Defragment makes a restart defragment the member's
                      database, while the member serves no client.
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
                  endpoints:
                    description: Endpoints are the client URLs that the node's API
                      server will use.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  fallBack:
                    description: |-
                      FallBack permits a local rollback. If the restart has not succeeded within timeout, the agent restores the
                      previous configuration by itself, provided that the member's data allows it.
                    type: boolean
                  fromRevision:
                    description: |-
                      FromRevision is the configuration hash that the member must have before a restart. If it equals
                      config.revision, the restart only replaces a manifest that lets etcd start from an empty data directory.
                    type: string
                  incarnation:
                    description: Incarnation is the value of status.incarnation that
                      the instruction is meant for.
                    type: string
                  keep:
                    description: Keep is how many snapshots stay after a new snapshot
                      is saved.
                    format: int32
                    type: integer
                  memberID:
                    description: MemberID is the ID of the member that the instruction
                      is meant for.
                    type: string
                  otherAPIServers:
                    description: |-
                      OtherAPIServers are the URLs of the API servers that must be ready just before the agent interrupts the API
                      server on its own node.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  peerURL:
                    description: PeerURL is the peer URL under which etcd lists the
                      learner that will join.
                    type: string
                  peers:
                    description: Peers are the other members. The controller keeps
                      the list current until a joining member has data.
                    items:
                      description: Peer is a member as etcd lists it.
                      properties:
                        clientURL:
                          description: ClientURL is the URL at which the member serves
                            clients.
                          type: string
                        id:
                          description: ID is the member's ID, in hexadecimal.
                          type: string
                        learner:
                          description: Learner is true if the member receives the
                            data, but does not vote yet.
                          type: boolean
                        name:
                          description: Name is the member's name. It is empty until
                            the member has started for the first time.
                          type: string
                        otherPeerURLs:
                          description: OtherPeerURLs are the remaining peer URLs of
                            a member that has several, separated by commas.
                          type: string
                        peerURL:
                          description: PeerURL is the URL at which the other members
                            reach the member.
                          type: string
                      required:
                      - id
                      - peerURL
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  recovery:
                    description: |-
                      Recovery is set for the tasks Prepare and Recover. With the task Retire, it says that the member's cluster was
                      replaced, so only a person deletes the member's data.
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
                        description: ID identifies one attempt at the recovery. The
                          task Recover starts only data that was prepared under the
                          same ID.
                        type: string
                      replaces:
                        description: Replaces is the ID of the cluster that the recovery
                          replaces.
                        type: string
                      snapshot:
                        description: Snapshot is the path of a snapshot on this member's
                          disk, as status.snapshots lists it.
                        type: string
                    required:
                    - id
                    - replaces
                    type: object
                  relayTo:
                    description: |-
                      RelayTo are the client URLs of the voting members to which the agent can relay the node's API server while
                      the node's member restarts. The preferred member comes first.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  requiredVoters:
                    description: RequiredVoters is how many other voting members must
                      answer just before a healthy member is stopped.
                    format: int32
                    type: integer
                  sequence:
                    description: |-
                      Sequence is the number of the step. The instruction is ignored unless this number is higher than
                      status.sequence.
                    format: int64
                    type: integer
                  snapshot:
                    description: |-
                      Snapshot is the location of the latest snapshot. The agent logs it, so that you can find the snapshot while
                      no API server works.
                    type: string
                  stopAPIServer:
                    description: |-
                      StopAPIServer tells the agent to stop the node's API server before the member stops, and to start it after
                      the member has started.
                    type: boolean
                  task:
                    description: |-
                      Task says what to do.
                      - Found: bootstrap a new cluster, by starting its first member.
                      - Join: start a learner that etcd already lists.
                      - Restart: stop the member gracefully, and start it with another configuration.
                      - RestartAPIServer: restart the node's API server with other endpoints.
                      - Retire: stop a removed member permanently, and keep its data as a backup.
                      - Snapshot: save and verify a snapshot, in a bucket or beside the member's data.
                      - Prepare: build and verify a new cluster's data beside the member's data.
                      - Recover: set the member's data aside, and start the prepared data as the only member of a new cluster.
                      - None: withdraw the instruction that has the same sequence number.
                    type: string
                  timeout:
                    description: Timeout is how long a restarted member or API server
                      may take to become healthy.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$
                    type: string
                  trustedCAs:
                    description: |-
                      TrustedCAs, if set, makes the API server restart with these CAs, as in a member's configuration. Its endpoints
                      then stay as they are.
                    type: string
                required:
                - sequence
                - task
                type: object
              noCure:
                description: |-
                  NoCure is true if the node's agent must leave the alarm NOSPACE to a person. The agent remembers it, because
                  no EtcdMember can be written during the alarm.
                type: boolean
              order:
                description: |-
                  Order is a copy of the EtcdJournal's spec.order, so that an order stays refused if the EtcdJournal is restored.
                  The agent ignores it.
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
              pod:
                description: |-
                  Pod holds the settings of a member in a pod that can change without a restart. It is set only for a plan
                  with spec.pods.
                properties:
                  leaving:
                    description: |-
                      Leaving is true if the member is about to be removed, so that its replacement may be scheduled on the same
                      node.
                    type: boolean
                  serving:
                    description: Serving is true if the client Service and the PodDisruptionBudget
                      should include the member.
                    type: boolean
                  stopped:
                    description: Stopped is true if the member should be stopped,
                      because the plan's spec.managementState is Stopped.
                    type: boolean
                  storage:
                    description: Storage describes the member's PVC.
                    properties:
                      className:
                        description: ClassName is the StorageClass for the PVCs of
                          new members. By default, they use the default StorageClass.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a StorageClass; leave it out
                            for the default one
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      size:
                        default: 8Gi
                        description: Size is the size of each member's PVC. You can
                          raise the size, but never lower it. The default is 8Gi.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a size with a unit of Mi, Gi, Ti, M, G
                            or T, such as 8Gi
                          rule: self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')
                    type: object
                required:
                - storage
                type: object
              raisedQuota:
                description: |-
                  RaisedQuota is a quota, in bytes, that `etcdplan quota` has set and that the plan does not declare yet. The
                  controller keeps it here so that it outlasts the nodes on which it was raised, and the agent ignores it.
                format: int64
                type: integer
              recovered:
                description: |-
                  Recovered is a copy of the EtcdJournal's spec.recovered. The controller uses the copy to rebuild a deleted
                  EtcdJournal, and the agent ignores it.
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
              released:
                description: Released is true if etcdplan no longer manages this node
                  or member's pod.
                type: boolean
              signingRequest:
                description: |-
                  SigningRequest is the controller's request for an etcd client certificate, in PEM. The agent answers in
                  status.signed.
                maxLength: 4096
                type: string
              snapshot:
                description: |-
                  Snapshot asks for a scheduled snapshot on the member's own disk. It is no step, so it blocks no instruction.
                  If the request is removed or replaced, a snapshot in progress is cancelled.
                properties:
                  clusterID:
                    description: ClusterID is the ID of the cluster that the request
                      is meant for.
                    type: string
                  id:
                    description: ID identifies the request. A request is carried out
                      once, and is answered in status.snapshotAnswer.
                    type: string
                  keep:
                    description: Keep is how many snapshots stay after the new snapshot
                      is saved.
                    format: int32
                    type: integer
                  protect:
                    description: |-
                      Protect is the path of the snapshot from before the latest version change, if this disk has that snapshot.
                      A scheduled snapshot does not replace it.
                    type: string
                required:
                - clusterID
                - id
                - keep
                type: object
              stall:
                description: |-
                  Stall is a copy of the parts of the EtcdJournal that wait for you to act. The controller uses the copy to
                  rebuild a deleted EtcdJournal, and the agent ignores it.
                properties:
                  baseline:
                    description: Baseline is the configuration to which the failed
                      rollout is rolled back.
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
                  failure:
                    description: Failure is a copy of the EtcdJournal's spec.failure,
                      which records a rollout that has failed.
                    properties:
                      from:
                        description: From is the version at which the failed rollout
                          started.
                        type: string
                      listed:
                        description: Listed are the member IDs whose replacement you
                          had already asked for when the rollout failed.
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
                        description: Spec is the hash of the plan's spec, without
                          suspend, windows, defragmentation and recovery.
                        type: string
                    required:
                    - message
                    - reason
                    - spec
                    type: object
                  recovery:
                    description: Recovery is a copy of the EtcdJournal's spec.recovery,
                      which records a restore from a snapshot.
                    properties:
                      holding:
                        description: Holding is true once etcdplan has held back a
                          rollout because of the restore.
                        type: boolean
                      matched:
                        description: Matched is true once the members have run what
                          the plan asks for since the restore.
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
                  rewind:
                    description: Rewind is a copy of the EtcdJournal's spec.rewind,
                      which records the loss of acknowledged writes.
                    properties:
                      acceptedAt:
                        description: AcceptedAt is when you accepted the loss of the
                          writes, by requesting a reconcile.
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
                        description: To is the lower revision that the quorum had
                          afterwards.
                        format: int64
                        type: integer
                    required:
                    - from
                    - to
                    type: object
                type: object
              vacancy:
                description: |-
                  Vacancy holds the image and the flags that make a new static pod like the other members. It is set while the
                  node has no member, but could get one.
                properties:
                  flags:
                    additionalProperties:
                      type: string
                    description: |-
                      Flags are the flags that the other members share, without the plan's flags. If image is empty, the agent
                      uses kubeadm's flags.
                    type: object
                  image:
                    description: Image is the image of the other members. If it is
                      empty, the agent uses kubeadm's image.
                    type: string
                type: object
            type: object
          status:
            description: Status reports what runs on the node or in the member's pod,
              and the result of the last instruction.
            properties:
              address:
                description: Address is the address on which a new static pod would
                  listen. The agent chooses it as kubeadm would.
                type: string
              apiServer:
                description: APIServer describes the Kubernetes API server on the
                  node. It is set only if the node runs an API server.
                properties:
                  certificateNotAfter:
                    description: |-
                      CertificateNotAfter is the earliest expiry time of the API server's certificates, including its client
                      certificate for etcd.
                    format: date-time
                    type: string
                  endpoints:
                    description: |-
                      Endpoints are the API server's --etcd-servers, sorted. A loopback URL is shown as the client URL of the
                      node's own member.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  ready:
                    description: Ready is true if the API server reports that it is
                      ready, and has answered a query.
                    type: boolean
                  returnedAt:
                    description: ReturnedAt is when the API server last became ready
                      after an outage.
                    format: date-time
                    type: string
                  trustedCAs:
                    description: TrustedCAs are the CAs with which the API server
                      has started, as in a member's configuration.
                    type: string
                  url:
                    description: URL is the API server's URL, with the address that
                      it is bound to.
                    type: string
                required:
                - endpoints
                - url
                type: object
              backupDir:
                description: |-
                  BackupDir is the directory on the node that a backup worker mounts. Its subdirectory client has an etcd client
                  certificate, and its subdirectory spool is for snapshots that wait for their upload. It is set only on a node,
                  and only while both are ready.
                type: string
              beforeRestore:
                description: BeforeRestore is the configuration that the member had
                  before it was restored from a snapshot.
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
              certificateNotAfter:
                description: CertificateNotAfter is the earliest expiry time of the
                  member's certificates.
                format: date-time
                type: string
              certificates:
                description: Certificates describes the CAs on the node, or in the
                  cluster's Secrets.
                properties:
                  ca:
                    description: CA is the CA that issues the certificates here.
                    properties:
                      id:
                        description: ID is the first 16 hexadecimal digits of the
                          SHA-256 of the CA's public key.
                        type: string
                      issuedAt:
                        description: IssuedAt is when the CA's certificate became
                          valid.
                        format: date-time
                        type: string
                    required:
                    - id
                    - issuedAt
                    type: object
                  encrypted:
                    additionalProperties:
                      format: byte
                      type: string
                    description: Encrypted holds the new CA with its key, encrypted
                      for each recipient in spec.caRotation.encryptFor.
                    type: object
                  next:
                    description: Next is the CA that is ready to replace it.
                    properties:
                      id:
                        description: ID is the first 16 hexadecimal digits of the
                          SHA-256 of the CA's public key.
                        type: string
                      issuedAt:
                        description: IssuedAt is when the CA's certificate became
                          valid.
                        format: date-time
                        type: string
                    required:
                    - id
                    - issuedAt
                    type: object
                  previous:
                    description: Previous is the ID of the CA that it has replaced,
                      until that CA is forgotten.
                    type: string
                  recipient:
                    description: Recipient is the public key to which another node
                      encrypts the new CA. Its private key is only in the agent's
                      memory.
                    type: string
                  stage:
                    description: Stage is Issue or Retire once the files are as that
                      stage of spec.caRotation requires.
                    type: string
                  unproven:
                    description: Unproven says why a new connection does not show
                      that etcd uses these files. It is set only during a rotation.
                    type: string
                  waiting:
                    description: Waiting says what you must do before the stage can
                      be reached.
                    type: string
                required:
                - ca
                type: object
              checks:
                description: Checks are the results so far for the configurations
                  in spec.checks.
                items:
                  description: CheckResult says whether a node or a member's pod can
                    run a configuration.
                  properties:
                    message:
                      description: Message says why the check failed.
                      type: string
                    reason:
                      description: |-
                        Reason is empty if the check passed.
                        - ImageUnavailable: the image is missing, or does not run.
                        - InvalidFlags: the flags are rejected.
                        - InvalidPlan: another part of the plan, such as the pod template, is rejected.
                        - HostError: the node or the member's pod has a fault.
                      type: string
                    revision:
                      description: Revision is the hash of the configuration that
                        was checked.
                      type: string
                  required:
                  - revision
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              clusterID:
                description: ClusterID is the ID of the member's cluster, in hexadecimal.
                type: string
              config:
                description: Config is the configuration that the member is set to
                  run.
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
              crashLooping:
                description: CrashLooping is true while etcd keeps exiting before
                  it serves clients.
                type: boolean
              cure:
                description: Cure describes the latest time that the node's agent
                  cured the alarm NOSPACE. It is set only on a node.
                properties:
                  beganAt:
                    description: BeganAt is when the agent found the alarm.
                    format: date-time
                    type: string
                  endedAt:
                    description: EndedAt is when etcd accepted writes again.
                    format: date-time
                    type: string
                  summary:
                    description: Summary says what the agent did.
                    type: string
                required:
                - beganAt
                - endedAt
                - summary
                type: object
              data:
                description: |-
                  Data describes the data directory.
                  - None: there is no data.
                  - Present: the member has data.
                  - Lost: the member had data, and has lost it. etcdplan never starts such a member again.
                type: string
              dataRevision:
                description: |-
                  DataRevision is the highest revision of the data that the member is known to have had. It is set only while
                  etcd is stopped or does not answer, so that client traffic does not change this status.
                format: int64
                type: integer
              dataVersion:
                description: DataVersion is the lowest minor version that could read
                  the data when etcd last stopped.
                type: string
              detail:
                description: Detail says why the instruction was rejected or failed.
                  After a snapshot, it is the snapshot's location.
                type: string
              error:
                description: Error describes a fault of the node or the member's pod,
                  such as a full disk.
                type: string
              exits:
                description: Exits is how many times etcd has exited unexpectedly
                  since etcdplan last restarted it.
                format: int32
                type: integer
              fenced:
                description: Fenced is true once the member has stopped because of
                  spec.fence.
                type: boolean
              incarnation:
                description: |-
                  Incarnation identifies the stored record of the instructions that were handled here. If that record is lost,
                  the incarnation changes, so that an old instruction is not taken for a new instruction.
                type: string
              joining:
                description: |-
                  Joining is true while a new learner may still be restarted. The controller does not promote the learner
                  during that time.
                type: boolean
              keptData:
                description: |-
                  KeptData describes old data that etcdplan never deletes, such as the backup that a restore made. Delete that
                  data when you no longer need it.
                properties:
                  bytes:
                    description: Bytes is the size of the data, in bytes.
                    format: int64
                    type: integer
                  where:
                    description: Where names the directories or the PVCs that hold
                      the data.
                    type: string
                required:
                - bytes
                - where
                type: object
              lastExit:
                description: LastExit says how etcd last exited, with its last log
                  lines.
                type: string
              log:
                description: Log says how far the member's log reaches. It is set
                  only while the member is fenced, if spec.fence asks for it.
                properties:
                  error:
                    description: Error says why the log cannot be read.
                    type: string
                  index:
                    description: Index is the raft index of the last entry.
                    format: int64
                    type: integer
                  revision:
                    description: Revision is etcd's revision in the member's database.
                      The log may hold later revisions.
                    format: int64
                    type: integer
                  term:
                    description: Term is the raft term of the last entry.
                    format: int64
                    type: integer
                type: object
              manifest:
                description: Manifest describes the member's manifest. It is set only
                  if the member is a static pod.
                properties:
                  adoptedFlags:
                    additionalProperties:
                      type: string
                    description: AdoptedFlags are the flags that the manifest would
                      have without the plan's flags.
                    type: object
                  canFound:
                    description: CanFound is true while the member would bootstrap
                      a new cluster if its data directory were empty.
                    type: boolean
                  changing:
                    description: Changing is true while a change that another tool
                      made to the manifest takes effect.
                    type: boolean
                  clientURL:
                    description: ClientURL is the URL that the member advertises to
                      clients.
                    type: string
                  file:
                    description: File is the manifest's file.
                    type: string
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are all the flags in the manifest that a plan
                      could set.
                    type: object
                  healthURL:
                    description: |-
                      HealthURL is the URL at which the node's kubelet can check etcd's health. It is empty if there is no such
                      URL.
                    type: string
                  image:
                    description: Image is the container image in the manifest.
                    type: string
                  initialMembers:
                    description: |-
                      InitialMembers is the number of members in the manifest's --initial-cluster. While the cluster has that many
                      members, etcd may let the member return under its old ID from an empty data directory.
                    format: int32
                    type: integer
                  peerURL:
                    description: PeerURL is the URL that the member advertises to
                      the other members.
                    type: string
                  setAside:
                    description: |-
                      SetAside describes another tool's manifest that etcdplan has taken over, and has moved to a backup
                      directory. If you release the cluster, etcdplan puts that manifest back.
                    properties:
                      config:
                        description: Config is the configuration that the manifest
                          runs.
                        properties:
                          flags:
                            additionalProperties:
                              type: string
                            description: Flags are the plan's flags, in the spelling
                              of this version of etcd.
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
                            description: Revision is the configuration hash, which
                              covers the other fields. It is not etcd's revision of
                              the data.
                            type: string
                          template:
                            description: Template is the plan's spec.pods.template,
                              as JSON.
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
                      path:
                        description: Path is where the agent keeps the manifest on
                          the node.
                        type: string
                      reappearedAt:
                        description: ReappearedAt is when the agent last found that
                          the manifest was back in the manifests directory.
                        format: date-time
                        type: string
                    required:
                    - config
                    - path
                    type: object
                required:
                - clientURL
                - file
                - image
                - peerURL
                type: object
              memberID:
                description: MemberID is the member's ID, in hexadecimal.
                type: string
              noStandby:
                description: |-
                  NoStandby is set while the node needs the static pod etcdplan-standby, and that pod does not run. After a
                  reboot, only that pod could make a local rollback, or stop a member whose cluster was replaced.
                properties:
                  error:
                    description: Error says why the pod does not run. It is empty
                      while the pod is starting.
                    type: string
                type: object
              outcome:
                description: |-
                  Outcome is the result of that instruction.
                  - Done: the instruction was carried out.
                  - Withdrawn: the controller withdrew the instruction before it was carried out.
                  - Refused: the instruction was rejected, and the member runs what it ran before.
                  - FellBack: the member was restarted, and a local rollback then undid the restart.
                  - TimedOut: the restart did not succeed in time, and the member is left as it is.
                type: string
              pod:
                description: Pod describes the member's pod and volume. It is set
                  only if the member is an ordinary pod.
                properties:
                  inService:
                    description: InService is true while the client Service may send
                      new connections to the pod.
                    type: boolean
                  node:
                    description: Node is the node that the pod runs on.
                    type: string
                  nodeGone:
                    description: NodeGone is true if the pod waits for a node, and
                      the Node on which it last ran has been deleted.
                    type: boolean
                  notExpanded:
                    description: NotExpanded says why the volume stays smaller than
                      the plan asks for.
                    type: string
                  stopped:
                    description: Stopped is true once the member has stopped because
                      of spec.pod.stopped.
                    type: boolean
                  unreachable:
                    description: Unreachable is true if the pod's node is not ready,
                      or has not stopped the pod within its grace period.
                    type: boolean
                  volumeSize:
                    description: VolumeSize is how much of the requested storage the
                      volume has.
                    type: string
                  zone:
                    description: Zone is the zone of that node.
                    type: string
                type: object
              prepared:
                description: Prepared describes the data that the task Prepare has
                  built, until the task Recover starts that data.
                properties:
                  clusterID:
                    description: ClusterID is the ID that the new cluster will have.
                    type: string
                  id:
                    description: ID is the ID of the attempt for which the data was
                      prepared.
                    type: string
                  revision:
                    description: Revision is the last revision of the replaced cluster
                      that the data holds.
                    format: int64
                    type: integer
                  time:
                    description: Time is when the replaced cluster had that revision,
                      if the source records it.
                    format: date-time
                    type: string
                  version:
                    description: Version is the minor version of etcd that the data
                      is from, such as 3.6, if the data records it.
                    type: string
                required:
                - clusterID
                - id
                - revision
                type: object
              raisedQuota:
                description: |-
                  RaisedQuota is the quota, in bytes, that `etcdplan quota` has given the member, until the plan declares at least
                  as much. It is set only on a node.
                format: int64
                type: integer
              recovered:
                description: |-
                  Recovered describes the latest recovery or restore that the node's agent knows of. A member's pod reports only
                  the recovery that started that member.
                properties:
                  at:
                    description: At is when the recovery happened.
                    format: date-time
                    type: string
                  clusterID:
                    description: ClusterID is the ID of the cluster that the recovery
                      started.
                    type: string
                  epoch:
                    description: Epoch rises with each recovery.
                    format: int64
                    type: integer
                  highestRevision:
                    description: |-
                      HighestRevision is the highest revision that the replaced cluster is known to have reached. If it is above
                      revision, the recovery gave up at least the writes between the two.
                    format: int64
                    type: integer
                  replaced:
                    description: Replaced are the IDs of the clusters that this recovery
                      and the earlier recoveries have replaced, oldest first.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  revision:
                    description: Revision is the last revision of the replaced cluster
                      that the new cluster holds.
                    format: int64
                    type: integer
                  source:
                    description: Source says where the data came from.
                    type: string
                required:
                - at
                - clusterID
                - epoch
                - revision
                - source
                type: object
              reportedAt:
                description: |-
                  ReportedAt is when the node's agent last reported, either because something changed or to show that it is
                  running.
                format: date-time
                type: string
              restarting:
                description: |-
                  Restarting is true while a restart is in progress, even if another tool began it. A restart lasts from the
                  stop until the member or the API server is healthy again, or until etcdplan stops waiting for it.
                type: boolean
              sequence:
                description: Sequence is the number of the last instruction that was
                  handled.
                format: int64
                type: integer
              signed:
                description: Signed is the agent's answer to spec.signingRequest.
                  It contains no private key.
                properties:
                  authority:
                    description: Authority is the certificate of etcd's CA, in PEM.
                    type: string
                  certificate:
                    description: Certificate is the signed client certificate, in
                      PEM.
                    type: string
                  error:
                    description: Error says why the agent could not sign.
                    type: string
                type: object
              snapshotAnswer:
                description: SnapshotAnswer is the result of the latest spec.snapshot
                  that has ended.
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
              snapshots:
                description: Snapshots are the snapshots on the member's disk, oldest
                  first.
                items:
                  description: SavedSnapshot is a snapshot that has been saved and
                    verified.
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
                type: array
                x-kubernetes-list-type: atomic
              state:
                description: |-
                  State says whether etcd runs here. It is empty until the first report.
                  - Absent: there is no member.
                  - Running: the member's process is running.
                  - Stopped: there is a member, but its process is not running.
                type: string
              unreachedAgents:
                description: |-
                  UnreachedAgents names the members whose agents have not answered this node's agent for two minutes. A recovery
                  on this node could not stop those members.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              waiting:
                description: |-
                  Waiting says what keeps the member or its instruction from starting, such as a missing volume. Unlike a
                  fault in the field error, another configuration may fix it.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

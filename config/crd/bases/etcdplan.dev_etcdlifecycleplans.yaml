---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: etcdlifecycleplans.etcdplan.dev
spec:
  group: etcdplan.dev
  names:
    kind: EtcdLifecyclePlan
    listKind: EtcdLifecyclePlanList
    plural: etcdlifecycleplans
    shortNames:
    - etcdplan
    - etcdplans
    - elp
    singular: etcdlifecycleplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.healthy
      name: Healthy
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .spec.upgrade.version
      name: Target
      type: string
    - jsonPath: .status.leader
      name: Leader
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="FaultTolerant")].status
      name: Tolerant
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EtcdLifecyclePlan declares the size, the version and the configuration of one etcd cluster. etcdplan changes the
          cluster one step at a time until the cluster matches the plan.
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
              Spec describes the cluster that you want. It needs scaling.members, upgrade.version, and exactly one of
              staticPods and pods.
            properties:
              bootstrap:
                default: {}
                description: |-
                  Bootstrap says where the cluster comes from: a running cluster to migrate from, or a snapshot. Set at most
                  one of join and snapshot. etcdplan reads this field only while the plan has no cluster, so it can stay in
                  git.
                properties:
                  join:
                    description: |-
                      Join names a running cluster to migrate from. etcdplan adds the plan's members to that cluster, and then
                      removes the old members.
                    nullable: true
                    properties:
                      endpoints:
                        description: Endpoints are client URLs of the running cluster's
                          members. Each URL needs https and a port.
                        items:
                          maxLength: 300
                          type: string
                          x-kubernetes-validations:
                          - message: must be a client URL with https and a port, such
                              as https://192.0.2.10:2379
                            rule: self.matches('^https://([A-Za-z0-9.-]+|\\[[0-9A-Fa-f:.]+\\]):[0-9]{1,5}$')
                        maxItems: 9
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                      secretRef:
                        description: |-
                          SecretRef names a Secret in the plan's namespace with ca.crt, tls.crt and tls.key for the running cluster's
                          members. Set it if those members do not accept the client certificate that etcdplan uses for the plan's own
                          members.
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
                    required:
                    - endpoints
                    type: object
                  snapshot:
                    description: Snapshot is a backup in a bucket, from which etcdplan
                      restores a new cluster. It is only for spec.pods.
                    nullable: true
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
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: join and snapshot exclude each other; remove one
                  rule: '!(has(self.join) && has(self.snapshot))'
              certificates:
                default: {}
                description: Certificates says when etcdplan replaces etcd's CA, and
                  when the trust in the previous CA ends.
                properties:
                  caIssuedAfter:
                    description: |-
                      CAIssuedAfter is a time in RFC 3339, such as 2027-01-09T02:04:00Z. etcdplan replaces a CA that is older, and
                      issues every certificate again with a new key. The time must not be in the future, and can stay in git.
                    format: date-time
                    type: string
                  trustPreviousCA:
                    default: true
                    description: |-
                      TrustPreviousCA says whether clients that have only the previous CA's files keep working after a rotation.
                      The default is true. False cuts those clients off, and no rotation starts while the field is false.
                    type: boolean
                type: object
              defragmentation:
                default: {}
                description: Defragmentation says whether etcdplan keeps the database
                  small, and cures the alarm NOSPACE.
                properties:
                  policy:
                    default: Automatic
                    description: |-
                      Policy says whether etcdplan defragments the members, and cures the alarm NOSPACE.
                      - Automatic (the default): etcdplan defragments a member whose file is largely free, one member at a time.
                        After NOSPACE, etcdplan compacts, defragments and disarms the alarm.
                      - Never: etcdplan neither defragments nor compacts, not even after NOSPACE.
                    enum:
                    - Automatic
                    - Never
                    type: string
                type: object
              flags:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: |-
                  Flags are extra etcd flags. A key is a flag's name, with or without the leading dashes. A value is a string,
                  a number or a boolean. A change restarts the members, unless they already have the flag.
                  etcdplan rejects the flags for a member's identity, storage, addresses and certificates, and flags that put
                  the data or the quorum at risk.
                maxProperties: 128
                type: object
              managementState:
                default: Managed
                description: |-
                  ManagementState says whether etcdplan manages the cluster.
                  - Managed (the default): etcdplan makes the cluster match the plan.
                  - Released: the cluster keeps running without etcdplan, which removes its hooks and guards. If etcdplan took
                    members over from another tool's manifests, it puts those manifests back.
                  - Stopped: etcdplan stops every member, and keeps the PVCs. This value is only for spec.pods.
                enum:
                - Managed
                - Released
                - Stopped
                type: string
              pods:
                description: |-
                  Pods runs the members as ordinary pods, each with its own PVC. For the defaults, write `pods: {}`, with the
                  braces. A cluster cannot switch between staticPods and pods.
                properties:
                  storage:
                    default: {}
                    description: Storage describes each member's PVC. A change restarts
                      no member.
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
                  template:
                    description: |-
                      Template is part of a pod template for the members. A change restarts the members. etcdplan rejects every
                      field except these:
                      - metadata: labels and annotations.
                      - spec: nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName, schedulerName,
                        runtimeClassName, imagePullSecrets and dnsConfig.
                      - spec.securityContext: runAsUser, runAsGroup and fsGroup.
                      - The container named etcd: resources, imagePullPolicy, and env with plain values, except ETCD_* and PATH.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tls:
                    description: TLS configures the certificates of the members. By
                      default, etcdplan creates a CA for the cluster.
                    nullable: true
                    properties:
                      extraSANs:
                        description: |-
                          ExtraSANs are more DNS names and IP addresses for the members' certificate. List any other name by which
                          clients reach the members.
                        items:
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: must be a DNS name or an IP address, with no
                              scheme or port
                            rule: self.matches('^(([*][.])?[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$')
                        maxItems: 32
                        nullable: true
                        type: array
                        x-kubernetes-list-type: atomic
                      secretRef:
                        description: |-
                          SecretRef names a Secret in the plan's namespace with your own CA, as tls.crt and tls.key. If the Secret has
                          a ca.crt, the members trust that too. By default, etcdplan creates a CA for the cluster.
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
                type: object
                x-kubernetes-map-type: atomic
              recovery:
                description: |-
                  Recovery orders etcdplan to replace the cluster with a new cluster, which starts from a surviving member or
                  from a backup. That is an outage, and gives up writes. The order names the cluster by its ID, so it acts only
                  once, and can stay in git.
                nullable: true
                properties:
                  attempt:
                    description: |-
                      Attempt repeats an order. An order that was refused stays refused until you edit it, so raise this number if
                      the rest of the order is right.
                    format: int32
                    minimum: 1
                    type: integer
                  clusterID:
                    description: |-
                      ClusterID names the cluster to replace. Copy it from status.clusterID, and put it in quotes. The new cluster has
                      another ID, so the order acts only once, and can stay in git.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be the ID of the cluster to replace, as status.clusterID
                        shows it
                      rule: self.matches('^[0-9a-f]{1,16}$')
                  from:
                    description: |-
                      From says where the new cluster's data comes from.
                      - Survivor: the most complete log among the members that remain. It is only for a cluster that has lost its quorum.
                      - Backup: the plan's bucket, or the snapshots on the members' disks if the plan has no bucket.
                    enum:
                    - Survivor
                    - Backup
                    type: string
                  revision:
                    description: Revision is etcd's revision to go back to. The default
                      is the newest point.
                    format: int64
                    minimum: 1
                    type: integer
                  stopped:
                    description: |-
                      Stopped names members that do not answer, and that you know to be stopped. It is needed if the members that
                      do not answer could form a quorum, because they may only be cut off, and may still accept writes.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 16
                    nullable: true
                    type: array
                    x-kubernetes-list-type: atomic
                  time:
                    description: |-
                      Time is the moment to go back to, in RFC 3339, such as 2027-01-09T02:04:00Z. The default is the newest point.
                      A cluster that has a quorum needs time or revision.
                    format: date-time
                    type: string
                required:
                - clusterID
                - from
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: time and revision exclude each other; remove one
                  rule: '!(has(self.time) && has(self.revision))'
                - message: 'time and revision choose a point in the backups; remove
                    them, or set from: Backup'
                  rule: self.from == 'Backup' || !(has(self.time) || has(self.revision))
              replacement:
                default: {}
                description: Replacement says which members etcdplan replaces, and
                  when.
                properties:
                  members:
                    description: |-
                      Members are the hexadecimal IDs of members to replace, from status.members. etcdplan ignores an ID that is
                      no longer a member, so the line can stay in git.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be a member's hex ID, such as 8e9e05c52164694d;
                          copy it from status.members
                        rule: self.matches('^[0-9a-fA-F]{1,16}$')
                    maxItems: 256
                    nullable: true
                    type: array
                    x-kubernetes-list-type: atomic
                  policy:
                    default: OnDelete
                    description: |-
                      Policy says which members etcdplan replaces without being asked.
                      - Manual: none. etcdplan replaces only the members in spec.replacement.members.
                      - OnDelete (the default): a member whose node is being deleted or deselected, whose PVC is being deleted, or
                        that has lost its data. Also a member that matches no node, and has been unhealthy for unhealthyFor.
                      - Automatic: the same members as OnDelete, and any member that has been unhealthy, or has kept failing, for
                        unhealthyFor.
                    enum:
                    - Manual
                    - OnDelete
                    - Automatic
                    type: string
                  unhealthyFor:
                    default: 10m
                    description: |-
                      UnhealthyFor is how long a member must be unhealthy before etcdplan replaces it. With the policy Automatic,
                      it applies to every member. With OnDelete, it applies to a member that matches no node. With either policy,
                      a member that has lost its data is replaced after two minutes, or after this time if that is shorter.
                      A member counts as unhealthy for this purpose only while the other members have a quorum. The default is
                      10m.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s, with a unit of s, m or h, such
                        as 10m
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                        >= duration('1s')
                type: object
              rollout:
                default: {}
                description: |-
                  Rollout controls how etcdplan restarts the members, one at a time, on a new version, image, flag or pod
                  template.
                properties:
                  drain:
                    default: Auto
                    description: |-
                      Drain says whether etcdplan drains a node before the node's member restarts. Rollbacks and repairs never
                      drain. The field is ignored with spec.pods.
                      - Auto (the default): BestEffort if there is only one control-plane node, and otherwise None.
                      - None: etcdplan does not drain.
                      - BestEffort: etcdplan tries once to evict each pod, and waits up to memberTimeout for the evicted pods to
                        end. It skips the pods whose eviction could lose data or block the step.
                      - Strict: etcdplan also evicts those pods, and keeps trying until every pod is gone.
                    enum:
                    - Auto
                    - None
                    - BestEffort
                    - Strict
                    type: string
                  memberTimeout:
                    default: 5m
                    description: |-
                      MemberTimeout is how long a restarted member may take to become healthy, counted from its start. The default
                      is 5m.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s, with a unit of s, m or h, such
                        as 5m
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                        >= duration('1s')
                  onFailure:
                    default: Rollback
                    description: |-
                      OnFailure says what etcdplan does if a restarted member does not become healthy within memberTimeout.
                      - Rollback (the default): etcdplan returns every member to what it ran before, unless the upgrade has passed
                        its point of no return.
                      - Halt: etcdplan takes no further step, not even a repair, so that you can inspect the failure.
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  soak:
                    default: 0s
                    description: |-
                      Soak is how long a restarted member must stay healthy before the next member restarts, like minReadySeconds.
                      An API server that was down gets the same time, and at least a minute. The default is 0s.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must have a unit of s, m or h, such as 30s
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$')
                type: object
              scaling:
                description: Scaling sets the number of members, and how much redundancy
                  a change needs.
                properties:
                  joinTimeout:
                    default: 15m
                    description: |-
                      JoinTimeout is how long a new member may take to catch up as a learner before etcdplan removes it. A voting
                      member that another tool adds has the same time to appear on its node. The default is 15m.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s, with a unit of s, m or h, such
                        as 15m
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                        >= duration('1s')
                  members:
                    description: Members is the number of voting members, from 1 to
                      9.
                    format: int32
                    type: integer
                  strategy:
                    default: HA
                    description: |-
                      Strategy says how much redundancy a planned change needs.
                      - HA (the default): the plan needs at least 3 members. etcdplan makes a planned change only if there are 3
                        nodes, and the cluster can tolerate a failure.
                      - DelayedHA: like HA, but 2 nodes are enough until the condition Bootstrapped is true.
                      - Unsafe: the plan may have 1 or 2 members, and a restart may be an outage.
                      With spec.pods, the members' pods count in place of nodes.
                    enum:
                    - HA
                    - DelayedHA
                    - Unsafe
                    type: string
                required:
                - members
                type: object
                x-kubernetes-validations:
                - fieldPath: .members
                  message: must be from 1 to 9; most clusters want 3 or 5
                  rule: self.members >= 1 && self.members <= 9
                - fieldPath: .members
                  messageExpression: '(self.strategy == ''HA'' ? ''HA'' : ''DelayedHA'')
                    + '' needs at least 3 members, not '' + (self.members == 1 ? ''1''
                    : ''2'') + ''; raise it, or set strategy: Unsafe'''
                  rule: self.strategy == 'Unsafe' || self.members >= 3 || self.members
                    < 1
              snapshots:
                default: {}
                description: Snapshots says when etcdplan backs the cluster up, where
                  it keeps the backups, and for how long.
                properties:
                  changeInterval:
                    description: |-
                      ChangeInterval is the time within which every change is uploaded to the bucket. It is at least 1s. With 0s,
                      only snapshots are uploaded. The default is 5s.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be 0s or at least 1s, with a unit of s, m or h,
                        such as 5s
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && (duration(self)
                        == duration('0s') || duration(self) >= duration('1s'))
                  encryption:
                    description: Encryption encrypts everything with age, before it
                      goes to the bucket.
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
                        make a new key with age-keygen, and give only its public key
                        here
                      rule: '!has(self.recipients) || self.recipients.all(r, !r.contains(''AGE-SECRET-KEY-''))'
                  keep:
                    default: 5
                    description: |-
                      Keep is how many snapshots stay on each node or volume, and how many snapshots from before a version change
                      stay in the bucket. The default is 5.
                    format: int32
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 1, since a version change needs its
                        snapshot
                      rule: self >= 1
                  retention:
                    description: |-
                      Retention is how far back the bucket can restore. etcdplan deletes older backups, but never the last one
                      that can be restored. It is at least 1m. The default is 168h.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1m, with a unit of m or h, such as
                        168h
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                        >= duration('1m')
                  schedule:
                    description: |-
                      Schedule says when etcdplan takes a snapshot. It is a cron expression in UTC, or Never. The default is every
                      6 hours, at a minute that differs from cluster to cluster.
                    maxLength: 200
                    type: string
                  secretRef:
                    description: |-
                      SecretRef names a Secret in the plan's namespace with the bucket's keys. Add ca.crt if the store has a
                      private CA, and HTTPS_PROXY if the store is reached through a proxy.
                    nullable: true
                    properties:
                      name:
                        description: Name is the name of a Secret in the plan's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret in the plan's namespace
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
                  testSchedule:
                    description: |-
                      TestSchedule says when etcdplan restores the newest backup in the bucket, to check it. It is a cron
                      expression in UTC, or Never. The default is once a day.
                    maxLength: 200
                    type: string
                  url:
                    description: |-
                      URL is the bucket for backups, as s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or azblob://CONTAINER/PREFIX. Set it
                      together with secretRef or serviceAccountName. By default, snapshots stay on the members' disks.
                    maxLength: 900
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: url needs secretRef or serviceAccountName, and they need
                    url; give both, or neither to keep snapshots beside the members'
                    data
                  rule: has(self.url) == (has(self.secretRef) || has(self.serviceAccountName))
              staticPods:
                description: |-
                  StaticPods runs the members as static pods on control-plane nodes, for the etcd under a kubeadm control
                  plane. For the defaults, write `staticPods: {}`, with the braces. A cluster cannot switch between staticPods
                  and pods.
                properties:
                  apiServerEndpoints:
                    default: Unmanaged
                    description: |-
                      APIServerEndpoints says whether etcdplan manages the --etcd-servers flag of each API server.
                      - Unmanaged (the default): etcdplan leaves the flag as it is.
                      - AllMembers: etcdplan keeps the flag equal to the voting members, so that a node can run without a member
                        of its own. It restarts each API server whenever the voting members change.
                      Upgrades do not need AllMembers. With either value and three or more members, an API server keeps working
                      while the member on its node restarts.
                    enum:
                    - Unmanaged
                    - AllMembers
                    type: string
                  membership:
                    default: Managed
                    description: |-
                      Membership says who adds and removes members.
                      - Managed (the default): etcdplan does.
                      - External: another controller does, such as Cluster API's for a KubeadmControlPlane. etcdplan only restarts
                        members.
                    enum:
                    - Managed
                    - External
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: |-
                      NodeSelector holds the labels of the nodes that may run a member. Each selected node needs an agent. A
                      member on any other node counts as leaving. By default, the control-plane nodes are selected.
                    maxProperties: 32
                    nullable: true
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              suspend:
                description: |-
                  Suspend pauses etcdplan. The step in progress finishes, and no other step begins, not even a repair. The
                  status stays current. The default is false.
                type: boolean
              upgrade:
                description: Upgrade sets the version and the image of etcd.
                properties:
                  allowDowngrade:
                    description: |-
                      AllowDowngrade permits a lower minor version, which etcdplan reaches with etcd's downgrade protocol. A lower
                      patch version needs no permission. The default is false.
                    type: boolean
                  image:
                    description: |-
                      Image is the name of etcd's container image, in which etcdplan fills in {version}. A change restarts the
                      members. The default is the repository of the adopted members, or else registry.k8s.io/etcd:{version}-0.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: must be an image name, such as example.com/etcd:v{version}
                      rule: self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@{}-]*$')
                    - message: can have no placeholder but {version}; correct its
                        spelling
                      rule: self.matches('^([^{}]|[{]version[}])*$')
                  images:
                    additionalProperties:
                      description: Image is an exact container image.
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: must be an exact image name, such as example.com/etcd:v3.6.17
                        rule: self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@-]*$')
                    description: |-
                      Images maps a version to its exact image, for example to pin a digest or to use a mirror. An upgrade across
                      several minor versions prefers these versions as its intermediate versions.
                    maxProperties: 32
                    nullable: true
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: each key must be a version with three parts, such as
                        3.6.17
                      rule: self.all(v, v.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$'))
                    - message: a version is given twice, with and without a leading
                        v; remove one
                      rule: self.all(v, !(('v' + v) in self))
                  version:
                    description: Version is the version of etcd, with three parts,
                      such as 3.6.17. A leading v is allowed.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be an exact version with three parts, such as
                        3.6.17
                      rule: self.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$')
                required:
                - version
                type: object
              windows:
                description: |-
                  Windows are the maintenance windows in which a planned step may begin. By default, a step may begin at any
                  time. Repairs do not wait for a window.
                items:
                  description: Window is a recurring time in which a planned step
                    may begin.
                  properties:
                    duration:
                      description: Duration is how long the window stays open, such
                        as 4h. The minimum is 1m.
                      maxLength: 64
                      pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1m, with a unit of m or h, such
                          as 4h
                        rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                          >= duration('1m')
                    schedule:
                      description: |-
                        Schedule is when the window opens, as cron's five fields (minute, hour, day, month and weekday), or a word
                        such as @daily.
                      maxLength: 128
                      type: string
                    timeZone:
                      description: TimeZone is the time zone of the schedule, as an
                        IANA name such as Europe/Berlin. The default is UTC.
                      maxLength: 64
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 32
                nullable: true
                type: array
                x-kubernetes-list-type: atomic
            required:
            - scaling
            - upgrade
            type: object
            x-kubernetes-validations:
            - message: 'say where members run: add `staticPods: {}` or `pods: {}`
                (the braces matter; an empty key is dropped)'
              rule: has(self.staticPods) || has(self.pods)
            - message: staticPods and pods exclude each other; remove one
              rule: '!(has(self.staticPods) && has(self.pods))'
            - fieldPath: .managementState
              message: Stopped is only for pods, since nothing could start a control
                plane's etcd again; use suspend, or Released
              rule: '!has(self.staticPods) || self.managementState != ''Stopped'''
            - fieldPath: .bootstrap.snapshot
              message: is only for pods; restore a control plane on its nodes, with
                `etcdplan restore`
              rule: '!has(self.staticPods) || !has(self.bootstrap) || !has(self.bootstrap.snapshot)'
          status:
            default:
              observedGeneration: -1
            description: |-
              Status reports the state of the cluster, and what etcdplan is doing or waiting for. A new plan starts with
              observedGeneration -1, so that tools such as Flux do not take it for a finished plan.
            properties:
              backup:
                description: Backup says what can be restored.
                properties:
                  earliest:
                    description: Earliest is the earliest time that can be restored.
                    format: date-time
                    type: string
                  lastRequest:
                    description: LastRequest is the answer to the latest `etcdplan
                      backup now`.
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
                    description: LastTest is the result of the latest restore test.
                    properties:
                      digestsOnly:
                        description: DigestsOnly is true if the test had no age identity,
                          and so checked only that each object is whole.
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
                        description: Message says what the test checked, or why it
                          failed.
                        type: string
                      passed:
                        description: Passed is true if the test found no fault.
                        type: boolean
                      revision:
                        description: Revision is etcd's revision that the test restored.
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
                    description: Location is the URL of this cluster's backups. It
                      is empty if the plan names no bucket.
                    type: string
                type: object
              ca:
                description: CA describes the CA that issues etcd's certificates.
                properties:
                  id:
                    description: ID is the first 16 hexadecimal digits of the SHA-256
                      of the CA's public key.
                    type: string
                  issuedAt:
                    description: IssuedAt is when the CA's certificate became valid.
                    format: date-time
                    type: string
                  previous:
                    description: Previous is the ID of the previous CA, while the
                      members still trust that CA.
                    type: string
                required:
                - id
                - issuedAt
                type: object
              clusterID:
                description: ClusterID is etcd's cluster ID, in hexadecimal.
                type: string
              clusterVersion:
                description: ClusterVersion is the minor version that etcd's members
                  have agreed on, such as 3.6.
                type: string
              conditions:
                description: |-
                  Conditions describe the plan and the cluster. The first three follow the kstatus conventions.
                  - Ready: the cluster matches the spec. While it is false, its reason and message say what etcdplan waits
                    for.
                  - Reconciling: etcdplan is taking a step, or is waiting.
                  - Stalled: the plan cannot continue until you act.
                  - Available: a linearizable read succeeds.
                  - FaultTolerant: one voting member can fail without the loss of the quorum.
                  - RevisionStable: the members have one configuration hash, and no member is restarting or joining.
                  - Bootstrapped: the cluster has reached its strategy's minimum of voting members. Once true, it stays true.
                  - BackedUp: the backups are current. This condition does not affect Ready.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gates:
                description: Gates are the safety checks of the next step. If no step
                  is due, they are the checks that always apply.
                items:
                  description: GateStatus is the result of one safety check.
                  properties:
                    message:
                      description: Message says why the gate is not open, and what
                        would open it.
                      type: string
                    name:
                      description: Name is the name of the gate, such as Quorum or
                        Image.
                      type: string
                    open:
                      description: Open is true if the check passes.
                      type: boolean
                    reason:
                      description: Reason is set while the gate is not open. Progressing
                        means that the gate is pending, and opens by itself.
                      type: string
                  required:
                  - name
                  - open
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              healthy:
                description: Healthy is the number of healthy voting members and the
                  planned number, such as 2/3.
                type: string
              lastHandledReconcileAt:
                description: |-
                  LastHandledReconcileAt holds the value of the most recent
                  reconcile request value, so a change of the annotation value
                  can be detected.
                type: string
              leader:
                description: Leader is the name of the member that is etcd's leader.
                type: string
              members:
                description: Members are etcd's voting members and learners.
                items:
                  description: MemberStatus describes one member of etcd.
                  properties:
                    clientURL:
                      description: ClientURL is the URL at which the member serves
                        clients.
                      type: string
                    healthy:
                      description: |-
                        Healthy says whether the member is healthy. A member that keeps failing, or whose data differs, is not
                        healthy even while it answers.
                      type: boolean
                    id:
                      description: ID is the member's ID in hexadecimal. To replace
                        the member, add this ID to spec.replacement.members.
                      type: string
                    leader:
                      description: Leader is true if the member is etcd's leader.
                      type: boolean
                    learner:
                      description: Learner is true if the member receives the data,
                        but does not vote yet.
                      type: boolean
                    message:
                      description: Message says what is wrong with the member.
                      type: string
                    name:
                      description: Name is the member's name.
                      type: string
                    revision:
                      description: |-
                        Revision is the member's configuration hash, which covers its version, image, flags and pod template. It is
                        not etcd's revision of the data.
                      type: string
                    version:
                      description: Version is the version of etcd that the member
                        runs.
                      type: string
                  required:
                  - healthy
                  - id
                  - leader
                  - learner
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nextStep:
                description: NextStep is the step that is in progress, or that waits
                  at a gate.
                properties:
                  action:
                    description: Action is what the step does, such as Snapshot, Restart,
                      MoveLeader, AddLearner, Promote or RemoveMember.
                    type: string
                  description:
                    description: Description says in words what the step changes.
                      It names flags, but never their values.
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
                  tolerates:
                    description: Tolerates is how many more failures the cluster survives
                      during the step. It is -1 if the step is an outage.
                    format: int32
                    type: integer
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
                - tolerates
                - version
                - voters
                type: object
              observedGeneration:
                default: -1
                description: |-
                  ObservedGeneration is the generation of the spec that this status is about. It is -1 until the controller
                  first reports.
                format: int64
                type: integer
              phase:
                description: |-
                  Phase is the kind of work in progress.
                  - Pending: the plan has no cluster yet, or etcdplan cannot begin to manage the cluster.
                  - Bootstrapping: etcdplan is creating or adopting the cluster.
                  - Scaling: etcdplan is changing the number of members.
                  - Upgrading: etcdplan is changing the version.
                  - Reconfiguring: etcdplan is changing other settings, such as flags.
                  - Replacing: etcdplan is replacing a member.
                  - RollingBack: etcdplan is undoing a failed rollout.
                  - Recovering: etcdplan is replacing the cluster, or is adding members after a recovery.
                  - Defragmenting: etcdplan is making the database smaller.
                  - Steady: no work is in progress.
                  - Released, Stopped: spec.managementState has that value.
                type: string
              progress:
                description: Progress says how far the change has come. It is set
                  only while steps remain.
                properties:
                  estimatedEnd:
                    description: |-
                      EstimatedEnd is when the change is expected to end. It is not set while a gate is closed, or while the plan is
                      suspended.
                    format: date-time
                    type: string
                  remaining:
                    description: Remaining are the steps that the controller foresees,
                      beginning with the step that is in progress or comes next.
                    items:
                      description: NumberedStep is a step with its place in a change.
                      properties:
                        action:
                          description: Action is what the step does, such as Snapshot,
                            Restart, MoveLeader, AddLearner, Promote or RemoveMember.
                          type: string
                        description:
                          description: Description says in words what the step changes.
                            It names flags, but never their values.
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
                        number:
                          description: Number is the step's place in the change, from
                            1.
                          format: int32
                          type: integer
                        tolerates:
                          description: Tolerates is how many more failures the cluster
                            survives during the step. It is -1 if the step is an outage.
                          format: int32
                          type: integer
                        version:
                          description: Version is that member's version after the
                            step.
                          type: string
                        voters:
                          description: Voters is the number of voting members after
                            the step.
                          format: int32
                          type: integer
                      required:
                      - action
                      - irreversible
                      - member
                      - number
                      - tolerates
                      - version
                      - voters
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  step:
                    description: Step is the number of the step that is in progress,
                      or that comes next.
                    format: int32
                    type: integer
                  timeLeft:
                    description: |-
                      TimeLeft estimates how long the remaining steps take, with their soaks, and without any wait at a closed gate.
                      It does not count down. The controller estimates again when a step begins or ends.
                    type: string
                  total:
                    description: Total is the number of steps in the change. It is
                      not set if the controller cannot foresee the change's end.
                    format: int32
                    type: integer
                required:
                - step
                type: object
              revert:
                description: |-
                  Revert says whether a revert of the plan still undoes the change. It is set only while a rollout, a change of
                  size or a recovery is due or under way, and after a rollout has failed.
                properties:
                  message:
                    description: Message says what a revert would do.
                    type: string
                  possible:
                    description: Possible is false from the moment that the point
                      of no return begins.
                    type: boolean
                required:
                - message
                - possible
                type: object
              snapshot:
                description: |-
                  Snapshot is the location of the latest snapshot that etcdplan took before a version change. It is a URL, or
                  NAME:PATH, where NAME is the node or the member that holds the file.
                type: string
              version:
                description: Version is the lowest version that a member runs.
                type: string
              warnings:
                description: Warnings describe problems that block no step yet, but
                  that you should fix soon.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name is used as a label value; shorten it to 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}

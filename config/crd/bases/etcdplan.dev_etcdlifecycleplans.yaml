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
        description: EtcdLifecyclePlan declares an etcd cluster's size, version and
          replacement policy.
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
            description: EtcdLifecyclePlanSpec is what a team commits. The controller
              never writes it.
            properties:
              bootstrap:
                default: {}
                description: Bootstrap says where the cluster comes from. It is read
                  only while there is none.
                properties:
                  join:
                    description: Join takes over from a running cluster, whose members
                      are temporary.
                    nullable: true
                    properties:
                      endpoints:
                        description: Endpoints are client URLs of its members.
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
                          SecretRef names a Secret with ca.crt, tls.crt and tls.key for those members, where
                          they do not take the cluster's own client certificates.
                        nullable: true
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
                    required:
                    - endpoints
                    type: object
                  snapshot:
                    description: Snapshot is the object to restore a cluster in pods
                      from.
                    nullable: true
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
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: join and snapshot exclude each other; remove one
                  rule: '!(has(self.join) && has(self.snapshot))'
              flags:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: |-
                  Flags are extra etcd flags, with strings, numbers or booleans as values.
                  Flags that the controller owns, or that put data at risk, are refused.
                maxProperties: 128
                type: object
              managementState:
                default: Managed
                description: ManagementState is Managed, Released to hand the cluster
                  back, running, or Stopped.
                enum:
                - Managed
                - Released
                - Stopped
                type: string
              pods:
                description: Pods runs members as ordinary pods.
                properties:
                  storage:
                    default: {}
                    description: Storage is each member's volume.
                    properties:
                      className:
                        description: ClassName is the StorageClass of new members'
                          volumes. The default is the cluster's.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a StorageClass; leave it out
                            for the default one
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      size:
                        default: 8Gi
                        description: Size can be raised, and never lowered.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a size with a unit of Mi, Gi, Ti, M, G
                            or T, such as 8Gi
                          rule: self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')
                    type: object
                  template:
                    description: |-
                      Template is part of a pod template, for resources, placement, labels and the like.
                      A change to it is rolled out. What the members' safety rests on is refused.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tls:
                    description: TLS governs the certificates.
                    nullable: true
                    properties:
                      extraSANs:
                        description: ExtraSANs are further DNS names and IP addresses
                          by which clients reach the members.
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
                          SecretRef names a Secret with your own CA, as tls.crt and tls.key. Its ca.crt, if
                          any, is trusted too. The default is a CA made for this cluster.
                        nullable: true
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
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              replacement:
                default: {}
                description: Replacement says which members are replaced.
                properties:
                  members:
                    description: |-
                      Members are the hex IDs of members to replace. An ID that is gone is
                      ignored, so the line can stay in git.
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
                    description: Policy is Manual, OnDelete or Automatic.
                    enum:
                    - Manual
                    - OnDelete
                    - Automatic
                    type: string
                  unhealthyFor:
                    default: 10m
                    description: UnhealthyFor is how long Automatic waits for an unhealthy
                      member.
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
                description: Rollout governs the restarts that a new version or new
                  flags need.
                properties:
                  drain:
                    default: Auto
                    description: Drain is Auto, None, BestEffort or Strict. Only static
                      pods are drained for.
                    enum:
                    - Auto
                    - None
                    - BestEffort
                    - Strict
                    type: string
                  memberTimeout:
                    default: 5m
                    description: MemberTimeout is the time for a restarted member
                      to return.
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
                    description: OnFailure is Rollback or Halt.
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  soak:
                    default: 0s
                    description: |-
                      Soak is the time that a restarted member stays healthy before the next restarts. An API
                      server that was down gets the same time, and at least a minute.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must have a unit of s, m or h, such as 30s
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$')
                type: object
              scaling:
                description: Scaling sets the cluster's size.
                properties:
                  joinTimeout:
                    default: 15m
                    description: JoinTimeout is the time for a learner to catch up
                      before it is removed.
                    maxLength: 64
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s, with a unit of s, m or h, such
                        as 15m
                      rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                        >= duration('1s')
                  members:
                    description: Members is the number of voters, from 1 to 9.
                    format: int32
                    type: integer
                  strategy:
                    default: HA
                    description: Strategy is HA, DelayedHA or Unsafe.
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
                description: Snapshots governs the snapshot taken before each version
                  change.
                properties:
                  keep:
                    default: 5
                    description: Keep is how many snapshots stay on each host or volume,
                      and how many of this cluster's in the bucket.
                    format: int32
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 1, since a version change needs its
                        snapshot
                      rule: self >= 1
                  secretRef:
                    description: |-
                      SecretRef names a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ca.crt
                      if the store has a private CA, and HTTPS_PROXY if it is reached through a proxy.
                    nullable: true
                    properties:
                      name:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret in the plan's namespace
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  url:
                    description: |-
                      URL is s3://BUCKET/PREFIX, with endpoint, region and use_path_style as its query.
                      Without it, snapshots stay beside a member's data.
                    maxLength: 900
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: url and secretRef go together; give both, or neither to
                    keep snapshots beside a member's data
                  rule: has(self.url) == has(self.secretRef)
              staticPods:
                description: StaticPods runs members as static pods on control-plane
                  nodes.
                properties:
                  apiServerEndpoints:
                    default: Unmanaged
                    description: |-
                      APIServerEndpoints is Unmanaged or AllMembers. With either, an API server stays up while
                      its node's etcd restarts. AllMembers also lets a node run with no member of its own, and
                      restarts each API server whenever the voters change.
                    enum:
                    - Unmanaged
                    - AllMembers
                    type: string
                  membership:
                    default: Managed
                    description: |-
                      Membership is Managed, or External where another controller, such as Cluster API's
                      for a KubeadmControlPlane, adds and removes members.
                    enum:
                    - Managed
                    - External
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector holds the labels of the eligible nodes.
                      The default is the control plane.
                    maxProperties: 32
                    nullable: true
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              suspend:
                description: Suspend starts no new step, not even a repair. Status
                  stays current.
                type: boolean
              upgrade:
                description: Upgrade sets the version of etcd.
                properties:
                  allowDowngrade:
                    description: AllowDowngrade permits a lower minor, by etcd's downgrade
                      protocol.
                    type: boolean
                  image:
                    description: |-
                      Image is the container image, in which {version} is filled in.
                      The default is the runtime's.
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
                      Images maps versions to exact images, for digests and mirrors. An upgrade
                      across minors prefers these versions to the built-in patches on its way.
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
                    description: Version has three parts, such as 3.6.17. A leading
                      v is allowed.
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
                  Windows are the times at which a planned step may begin. With none, any time will do.
                  Repairs do not wait for them.
                items:
                  description: Window is a recurring time for maintenance.
                  properties:
                    duration:
                      description: Duration is how long it stays open.
                      maxLength: 64
                      pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1m, with a unit of m or h, such
                          as 4h
                        rule: self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self)
                          >= duration('1m')
                    schedule:
                      description: Schedule is when it opens, as cron's minute, hour,
                        day, month and weekday.
                      maxLength: 128
                      type: string
                    timeZone:
                      description: TimeZone is an IANA name, such as Europe/Berlin.
                        The default is UTC.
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
              message: is only for pods; restore a control plane on its hosts, with
                `etcdplan restore`
              rule: '!has(self.staticPods) || !has(self.bootstrap) || !has(self.bootstrap.snapshot)'
          status:
            default:
              observedGeneration: -1
            description: The default keeps kstatus from reading a new plan as finished.
            properties:
              clusterID:
                description: ClusterID is etcd's cluster ID, in hex.
                type: string
              clusterVersion:
                description: ClusterVersion is the minor that etcd's members have
                  agreed on.
                type: string
              conditions:
                description: |-
                  Conditions are Ready, Reconciling and Stalled, as kstatus reads them, and
                  Available, FaultTolerant, RevisionStable and Bootstrapped.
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
                description: Gates are those of the next step, or with none, those
                  that always apply.
                items:
                  description: GateStatus is one gate's verdict.
                  properties:
                    message:
                      description: Message says why the gate is closed, and what would
                        open it.
                      type: string
                    name:
                      description: Gate is a condition that a step waits for.
                      type: string
                    open:
                      type: boolean
                    reason:
                      description: Reason is set while the gate is closed. Progressing
                        means that it opens by itself.
                      type: string
                  required:
                  - name
                  - open
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              healthy:
                description: Healthy is healthy voters over planned voters, such as
                  2/3.
                type: string
              lastHandledReconcileAt:
                description: |-
                  LastHandledReconcileAt holds the value of the most recent
                  reconcile request value, so a change of the annotation value
                  can be detected.
                type: string
              leader:
                description: Leader is the name of the leading member.
                type: string
              members:
                description: Members are etcd's voters and learners.
                items:
                  description: MemberStatus describes one member of etcd.
                  properties:
                    clientURL:
                      type: string
                    healthy:
                      type: boolean
                    id:
                      description: ID is the member's ID in hex, as replacement.members
                        takes it.
                      type: string
                    leader:
                      type: boolean
                    learner:
                      type: boolean
                    message:
                      description: Message says what is wrong with the member.
                      type: string
                    name:
                      type: string
                    revision:
                      description: Revision is the configuration revision that the
                        member runs.
                      type: string
                    version:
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
                description: NextStep is the step in flight, or the one that waits
                  at a gate.
                properties:
                  action:
                    description: Action is what a step does. It is also the reason
                      of the step's Event.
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
                - tolerates
                - version
                - voters
                type: object
              observedGeneration:
                default: -1
                description: ObservedGeneration is the generation that this report
                  is about.
                format: int64
                type: integer
              phase:
                description: Phase is the kind of work in hand.
                type: string
              snapshot:
                description: Snapshot is where the latest snapshot before a version
                  change is.
                type: string
              version:
                description: Version is the lowest version that a member runs.
                type: string
              warnings:
                description: Warnings close no gate yet, but need a person soon.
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

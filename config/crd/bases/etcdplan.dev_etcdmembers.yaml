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
          EtcdMember is the controller's line to the runner on one host, which it is named
          after. It exists before the host has an etcd, and deleting it stops nothing.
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
            description: EtcdMemberSpec is what the controller asks of a runner.
            properties:
              checks:
                description: Checks are configurations to try out, without touching
                  the running etcd.
                items:
                  description: MemberConfig is what a plan declares for a member.
                    Membership is no part of it.
                  properties:
                    flags:
                      additionalProperties:
                        type: string
                      description: Flags are spelt as Version knows them.
                      type: object
                    image:
                      description: Image is empty for the runtime's default.
                      type: string
                    revision:
                      description: Revision is the hash of the other fields.
                      type: string
                    version:
                      type: string
                  required:
                  - revision
                  - version
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              instruction:
                description: Instruction is the latest thing to do. Without one, the
                  runner keeps what it has.
                properties:
                  clusterID:
                    type: string
                  config:
                    description: Config is what to run.
                    properties:
                      flags:
                        additionalProperties:
                          type: string
                        description: Flags are spelt as Version knows them.
                        type: object
                      image:
                        description: Image is empty for the runtime's default.
                        type: string
                      revision:
                        description: Revision is the hash of the other fields.
                        type: string
                      version:
                        type: string
                    required:
                    - revision
                    - version
                    type: object
                  fallbackAfter:
                    description: |-
                      FallbackAfter arms a fallback: if etcd has not returned this long after the
                      restart, the runner restores FromRevision by itself, where the data allows.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$
                    type: string
                  fromRevision:
                    description: FromRevision is the revision that a restart expects
                      to find.
                    type: string
                  incarnation:
                    description: Incarnation, ClusterID and MemberID say who is meant.
                    type: string
                  keep:
                    description: Keep is how many snapshots stay after a new one.
                    format: int32
                    type: integer
                  memberID:
                    type: string
                  peers:
                    description: Peers are the other members. They stay current until
                      a joiner has data.
                    items:
                      description: Peer is a member as etcd lists it.
                      properties:
                        clientURL:
                          type: string
                        id:
                          type: string
                        learner:
                          type: boolean
                        name:
                          type: string
                        peerURL:
                          type: string
                      required:
                      - id
                      - peerURL
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  requiredVoters:
                    description: |-
                      RequiredVoters is how many other voters must answer the runner just before it
                      stops a healthy etcd.
                    format: int32
                    type: integer
                  sequence:
                    description: Sequence is the step's number. A runner ignores one
                      that is not above its last.
                    format: int64
                    type: integer
                  task:
                    description: Task is what an instruction asks for.
                    type: string
                required:
                - sequence
                - task
                type: object
            type: object
          status:
            description: EtcdMemberStatus is what the runner sees. Its source is the
              host, not this object.
            properties:
              certificateNotAfter:
                description: CertificateNotAfter is when the first of the member's
                  certificates expires.
                format: date-time
                type: string
              checks:
                description: Checks are the results for spec.checks, so far.
                items:
                  description: CheckResult says whether a host can run a configuration.
                  properties:
                    message:
                      type: string
                    reason:
                      description: Reason is ImageUnavailable or InvalidFlags, and
                        empty if the check passed.
                      type: string
                    revision:
                      type: string
                  required:
                  - revision
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              clusterID:
                type: string
              config:
                description: Config is what the host is set to run.
                properties:
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are spelt as Version knows them.
                    type: object
                  image:
                    description: Image is empty for the runtime's default.
                    type: string
                  revision:
                    description: Revision is the hash of the other fields.
                    type: string
                  version:
                    type: string
                required:
                - revision
                - version
                type: object
              crashLooping:
                description: CrashLooping is true while etcd keeps ending before it
                  serves.
                type: boolean
              data:
                description: DataState describes a host's data directory.
                type: string
              dataVersion:
                description: DataVersion is the lowest minor that could read the data
                  when etcd last stopped.
                type: string
              detail:
                description: Detail is why the instruction was refused, or where its
                  snapshot is.
                type: string
              error:
                description: Error is a fault of the host, such as a full disk.
                type: string
              exits:
                description: Exits counts how often etcd has ended unasked since the
                  last restart.
                format: int32
                type: integer
              incarnation:
                description: |-
                  Incarnation changes when the host loses its memory, and with it Sequence, so that it
                  cannot take an old instruction for a new one.
                type: string
              lastExit:
                description: LastExit says how etcd last ended, with its last words.
                type: string
              memberID:
                type: string
              outcome:
                description: Outcome is what became of an instruction.
                type: string
              restarting:
                description: |-
                  Restarting is true from the stop of a restart, whoever began it, until its
                  fallback is disarmed.
                type: boolean
              sequence:
                description: Sequence is the number of the last instruction that the
                  runner has dealt with.
                format: int64
                type: integer
              state:
                description: MemberState says whether a host runs an etcd.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

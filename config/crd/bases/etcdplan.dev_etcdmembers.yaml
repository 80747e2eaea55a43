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
              adoptedFlags:
                additionalProperties:
                  type: string
                description: |-
                  AdoptedFlags are what the cluster ran before any plan's flags. A host that joined
                  with those flags already set learns from them what removing one restores.
                type: object
              baseline:
                description: Baseline is what a rollback would restore, while a rollout
                  is under way. A node keeps its image.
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
                type: array
                x-kubernetes-list-type: atomic
              instruction:
                description: Instruction is the latest thing to do. Without one, the
                  runner keeps what it has.
                properties:
                  bucket:
                    description: Bucket is where a snapshot goes, or the one that
                      a founder is restored from.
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
                    description: Endpoints are those that the host's API server is
                      to use.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  fallBack:
                    description: |-
                      FallBack has the runner restore what ran before, by itself, once Timeout has passed,
                      where the data allows.
                    type: boolean
                  fromRevision:
                    description: |-
                      FromRevision is the revision that a restart expects to find. If it is Config's own, the
                      restart is for a manifest that could found a cluster.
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
                  otherAPIServers:
                    description: OtherAPIServers must be ready just before the runner
                      takes its own away.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  peerURL:
                    description: PeerURL is where etcd lists the member that is to
                      join.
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
                        otherPeerURLs:
                          description: OtherPeerURLs are the rest of a member that
                            has several, with commas between them.
                          type: string
                        peerURL:
                          type: string
                      required:
                      - id
                      - peerURL
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  relayTo:
                    description: |-
                      RelayTo are the client URLs of the voters, best first, that can serve the host's API
                      server while its own member restarts.
                    items:
                      type: string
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
                  snapshot:
                    description: Snapshot is where the latest snapshot is, for the
                      log of a runner that has no API.
                    type: string
                  stopAPIServer:
                    description: StopAPIServer has the host's API server stop before
                      its member does, and start after it.
                    type: boolean
                  task:
                    description: Task is what an instruction asks for.
                    type: string
                  timeout:
                    description: Timeout is the time for what was restarted to return.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$
                    type: string
                required:
                - sequence
                - task
                type: object
              pod:
                description: Pod is set where the member runs in a pod.
                properties:
                  leaving:
                    description: Leaving lets its successor have its node.
                    type: boolean
                  serving:
                    description: Serving puts the member behind the client Service,
                      and under the disruption budget.
                    type: boolean
                  stopped:
                    type: boolean
                  storage:
                    description: Storage describes a member's volume.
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
                required:
                - storage
                type: object
              released:
                description: Released tells the runner to stop looking after the host.
                type: boolean
              signingRequest:
                description: SigningRequest is the manager's request, in PEM, for
                  a client certificate of etcd.
                maxLength: 4096
                type: string
              stall:
                description: Stall is not for the runner. It is a copy from the journal,
                  for when that must be rebuilt.
                properties:
                  baseline:
                    description: Baseline is what the failed rollout goes back to.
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
                        description: Rollout is the hash of the fields that decide
                          what members run, on their way from the version From.
                        type: string
                      secures:
                        description: Secures is true if a restart failed that only
                          took away a member's ability to found a cluster.
                        type: boolean
                      spec:
                        description: Spec is the hash of the plan's spec, without
                          suspend and windows.
                        type: string
                    required:
                    - message
                    - reason
                    - spec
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
                        description: Matched is true once the members have run what
                          the plan asks for.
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
                        description: AcceptedAt is when a person gave those writes
                          up.
                        format: date-time
                        type: string
                      ahead:
                        description: Ahead are the IDs of the voters that were not
                          seen to go back, and so may still have those writes.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      from:
                        description: From is the revision that had been reached, and
                          To is the one that the quorum then had.
                        format: int64
                        type: integer
                      givenUp:
                        description: GivenUp are the revisions of those writes that
                          runners still report of their members' data.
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
                type: object
              vacancy:
                description: Vacancy is set while etcd lists no member on a host that
                  could get one.
                properties:
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are those that the members share, without the
                      plan's. With no Image, kubeadm's own apply.
                    type: object
                  image:
                    description: Image is empty for kubeadm's own.
                    type: string
                type: object
            type: object
          status:
            description: EtcdMemberStatus is what the runner sees. Its source is the
              host, not this object.
            properties:
              address:
                description: Address is where a new static pod would listen, as kubeadm
                  would choose it.
                type: string
              apiServer:
                description: APIServer is set where the host runs one.
                properties:
                  certificateNotAfter:
                    description: CertificateNotAfter is when the first of its certificates
                      expires, which include its client certificate for etcd.
                    format: date-time
                    type: string
                  endpoints:
                    description: Endpoints are its --etcd-servers, sorted, with the
                      host's own client URL for loopback.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  ready:
                    description: Ready means that it says so, and has answered a query.
                    type: boolean
                  returnedAt:
                    description: ReturnedAt is when it last became ready after an
                      outage.
                    format: date-time
                    type: string
                  url:
                    description: URL has the address that it is bound to.
                    type: string
                required:
                - endpoints
                - url
                type: object
              beforeRestore:
                description: BeforeRestore is what the member was last set to run
                  before the host was restored from a snapshot.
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
                      description: Reason is ImageUnavailable, InvalidFlags, InvalidPlan
                        or HostError, and empty if the check passed.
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
              crashLooping:
                description: CrashLooping is true while etcd keeps ending before it
                  serves.
                type: boolean
              data:
                description: DataState describes a host's data directory.
                type: string
              dataRevision:
                description: |-
                  DataRevision is the highest key-value revision that the runner knows the member to have had. It is
                  set only while etcd is stopped or silent, so client traffic does not change it.
                format: int64
                type: integer
              dataVersion:
                description: DataVersion is the lowest minor that could read the data
                  when etcd last stopped.
                type: string
              detail:
                description: Detail is why the instruction was refused or failed,
                  or where its snapshot is.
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
              joining:
                description: Joining is true while the runner may still restart a
                  new learner, which must not be promoted until then.
                type: boolean
              keptData:
                description: KeptData is what only a person deletes, such as what
                  a restore has set aside.
                properties:
                  bytes:
                    format: int64
                    type: integer
                  where:
                    description: Where names the directories or the volumes' claims.
                    type: string
                required:
                - bytes
                - where
                type: object
              lastExit:
                description: LastExit says how etcd last ended, with its last words.
                type: string
              manifest:
                description: Manifest is set where the member is a static pod.
                properties:
                  adoptedFlags:
                    additionalProperties:
                      type: string
                    description: AdoptedFlags are Flags as they would be without the
                      plan's.
                    type: object
                  canFound:
                    description: CanFound is true while an emptied member would start
                      a cluster of its own.
                    type: boolean
                  changing:
                    description: Changing is true while a change that another tool
                      made to it takes effect.
                    type: boolean
                  clientURL:
                    type: string
                  file:
                    type: string
                  flags:
                    additionalProperties:
                      type: string
                    description: Flags are all those that a plan could set.
                    type: object
                  healthURL:
                    description: HealthURL is where the node's kubelet can ask etcd
                      for its health, if anywhere.
                    type: string
                  image:
                    type: string
                  peerURL:
                    type: string
                  setAside:
                    description: SetAside is the other tool's manifest that this one
                      has replaced.
                    properties:
                      config:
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
                          legacy:
                            description: Legacy stands for another tool's manifest,
                              as it is, in place of Image and Flags.
                            type: boolean
                          revision:
                            description: Revision is the hash of the other fields.
                            type: string
                          template:
                            description: Template is the plan's pods.template, as
                              JSON.
                            type: string
                          version:
                            type: string
                        required:
                        - revision
                        - version
                        type: object
                      path:
                        description: Path is where it is kept on the host.
                        type: string
                      reappearedAt:
                        description: ReappearedAt is when it was last found in the
                          manifests directory again.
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
                type: string
              noStandby:
                description: NoStandby is set while a node needs its standby, and
                  that does not run.
                properties:
                  error:
                    description: Error is empty while the standby is starting.
                    type: string
                type: object
              outcome:
                description: Outcome is what became of an instruction.
                type: string
              pod:
                description: Pod is set where the member is an ordinary pod.
                properties:
                  inService:
                    description: InService is true while the client Service may send
                      it new connections.
                    type: boolean
                  node:
                    type: string
                  notExpanded:
                    description: NotExpanded is why the volume stays smaller than
                      is asked for.
                    type: string
                  stopped:
                    description: Stopped is true once the member has stopped because
                      it was asked to.
                    type: boolean
                  volumeSize:
                    description: VolumeSize is what has been granted of the storage
                      asked for.
                    type: string
                  zone:
                    type: string
                type: object
              reportedAt:
                description: |-
                  ReportedAt is when a node's agent last had something new to report, or had to show
                  that it is there.
                format: date-time
                type: string
              restarting:
                description: |-
                  Restarting is true from the stop of a restart, whoever began it, until what
                  was restarted has returned, or the runner has given up on it.
                type: boolean
              sequence:
                description: Sequence is the number of the last instruction that the
                  runner has dealt with.
                format: int64
                type: integer
              signed:
                description: Signed answers spec.signingRequest.
                properties:
                  authority:
                    type: string
                  certificate:
                    description: Certificate and Authority are in PEM.
                    type: string
                  error:
                    description: Error is why the host could not sign.
                    type: string
                type: object
              state:
                description: MemberState says whether a host runs an etcd.
                type: string
              waiting:
                description: |-
                  Waiting is what keeps the member, or its instruction, from starting, such as a
                  missing volume. Unlike Error, another configuration may cure it.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

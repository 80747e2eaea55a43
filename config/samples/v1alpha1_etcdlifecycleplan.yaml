# This sample shows the common fields of a plan for static pods. A field that has a default is set to that default.
# docs/reference/plan.md lists every field.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  staticPods:
    nodeSelector:
      node-role.kubernetes.io/control-plane: ""
    apiServerEndpoints: Unmanaged
  scaling:
    members: 3
    strategy: HA
    joinTimeout: 15m
  upgrade:
    version: 3.7.4
    image: example.com/etcd:v{version}
    images:
      3.6.17: example.com/mirror/etcd:v3.6.17
    allowDowngrade: false
  rollout:
    onFailure: Rollback
    memberTimeout: 5m
    soak: 0s
    drain: Auto
  replacement:
    policy: OnDelete
    unhealthyFor: 10m
    members: []
  flags:
    quota-backend-bytes: 8589934592
  snapshots:
    keep: 5
  managementState: Managed
  suspend: false

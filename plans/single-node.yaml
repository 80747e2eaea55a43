# The etcd of a lone control-plane node. Each restart is an outage of the API server.
# Start with the version that runs today, which `etcdplan import` prints. Any other version starts a rollout.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  staticPods: {}
  scaling:
    members: 1
    # Unsafe is the only strategy that allows fewer than three members.
    strategy: Unsafe
  upgrade:
    version: 3.6.17
  rollout:
    # After a restart, both etcd and the API server must be healthy within this time. Otherwise etcdplan rolls back.
    memberTimeout: 10m

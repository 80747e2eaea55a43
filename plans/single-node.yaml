# The etcd of a lone control-plane node. Each restart is an outage of the API server.
# Start with the version that runs today, which `etcdplan import` prints: any other is rolled out.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  staticPods: {}
  scaling:
    members: 1
    # The only strategy that allows fewer than three members.
    strategy: Unsafe
  upgrade:
    version: 3.6.17
  rollout:
    # The API server must return within this time too, or the member is rolled back.
    memberTimeout: 10m

# A control plane that is installed on two nodes, and gets its third node later.
# Start with the version that runs today, which `etcdplan import` prints. Any other version starts a rollout.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  staticPods: {}
  scaling:
    members: 3
    # Two nodes are enough to bootstrap the cluster. From then on, DelayedHA acts like HA, and the
    # plan reports WaitingForHosts until the third node joins.
    strategy: DelayedHA
  upgrade:
    version: 3.6.17

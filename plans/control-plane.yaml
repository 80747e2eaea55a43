# The etcd under three kubeadm control-plane nodes.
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
    strategy: HA
  upgrade:
    version: 3.6.17
  replacement:
    # Replaces a member whose machine is being deleted, or whose data is gone.
    policy: OnDelete

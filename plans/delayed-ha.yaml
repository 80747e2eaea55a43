# A control plane that is installed on two nodes, and gets its third later.
# Start with the version that runs today, which `etcdplan import` prints: any other is rolled out.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  staticPods: {}
  scaling:
    members: 3
    # Bootstraps on two hosts. From then on it is HA, and reports WaitingForHosts until the third joins.
    strategy: DelayedHA
  upgrade:
    version: 3.6.17

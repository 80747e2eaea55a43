# The settings that every cluster shares. A change here reaches both staging and production.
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

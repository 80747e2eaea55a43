# What every cluster shares. A change here reaches staging and production alike.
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

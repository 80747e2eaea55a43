# Creates three members. The first member bootstraps the cluster, and the other two join as learners.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: tour
  namespace: etcdplan-system
spec:
  pods: {}
  scaling:
    members: 3
  upgrade:
    version: 3.5.36

# Shrinks the cluster to three members. etcdplan removes two followers, and keeps a copy of their data.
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
    version: 3.7.4
  flags:
    quota-backend-bytes: 8589934592

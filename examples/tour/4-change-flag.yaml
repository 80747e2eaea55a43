# Raises the quota to 8 GiB. The members restart one at a time, and the leader restarts last.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: tour
  namespace: etcdplan-system
spec:
  pods: {}
  scaling:
    members: 5
  upgrade:
    version: 3.7.4
  flags:
    quota-backend-bytes: 8589934592

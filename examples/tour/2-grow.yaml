# Grows the cluster to five members. No existing member restarts.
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
    version: 3.5.36

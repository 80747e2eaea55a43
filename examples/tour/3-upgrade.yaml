# Two minors in one plan: every member passes through 3.6.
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

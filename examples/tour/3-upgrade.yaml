# Upgrades across two minor versions. Every member goes from 3.5 to 3.6, and then to 3.7.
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

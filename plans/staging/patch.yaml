# Staging takes a change at any hour. To try a version only in staging, add spec.upgrade.version here.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  replacement:
    # Automatic also replaces a member that stays unhealthy, without waiting for a person.
    policy: Automatic

# Staging takes a change at any hour. To try a version here alone, add upgrade.version.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  replacement:
    # Also replaces a member that stays unhealthy, with nobody asked.
    policy: Automatic

# Production takes a change slowly, and only on Saturday nights.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  rollout:
    # Each member must stay healthy this long before the next member restarts.
    soak: 2m
  # Planned steps begin only in this window, but repairs do not wait. Under Flux, use examples/flux/windows.
  windows:
  - schedule: "0 2 * * SAT"
    duration: 4h
    timeZone: Europe/Berlin

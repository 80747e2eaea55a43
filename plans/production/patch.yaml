# Production takes a change slowly, and only on Saturday nights.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: control-plane
  namespace: etcdplan-system
spec:
  rollout:
    # Each member must stay healthy this long before the next restarts.
    soak: 2m
  # Repairs do not wait for a window. Under Flux, use examples/flux/windows with this.
  windows:
  - schedule: "0 2 * * SAT"
    duration: 4h
    timeZone: Europe/Berlin

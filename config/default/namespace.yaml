apiVersion: v1
kind: Namespace
metadata:
  name: etcdplan-system
  labels:
    # The agent needs host paths and the host's network.
    pod-security.kubernetes.io/enforce: privileged

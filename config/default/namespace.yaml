apiVersion: v1
kind: Namespace
metadata:
  name: etcdplan-system
  labels:
    # The agent needs hostPath volumes and the node's network.
    pod-security.kubernetes.io/enforce: privileged

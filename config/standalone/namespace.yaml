apiVersion: v1
kind: Namespace
metadata:
  name: etcdplan-system
  labels:
    pod-security.kubernetes.io/enforce: restricted

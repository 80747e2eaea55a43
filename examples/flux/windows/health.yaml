# Counts a plan that waits for its maintenance window as healthy. Otherwise the health check would
# time out, and fail until the window opens.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-ready
  namespace: flux-system
spec:
  healthCheckExprs:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    failed: status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')
    current: status.conditions.exists(c, c.type == 'Ready' && (c.status == 'True' || c.reason == 'OutsideWindow'))

# This turns Ready when etcd has met the plan, and fails at once when the plan is Stalled.
# It is for alerts. Whatever depends on it gets no commit while a member is down.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-ready
  namespace: flux-system
spec:
  dependsOn:
  - name: etcd
  sourceRef:
    kind: GitRepository
    name: flux-system
  # It applies nothing: the patch drops whatever the path holds.
  path: ./plans/production
  patches:
  - target: {name: .*}
    patch: '{$patch: delete, kind: Any, metadata: {name: any}}'
  prune: false
  interval: 10m
  retryInterval: 1m
  healthChecks:
  - apiVersion: etcdplan.dev/v1alpha1
    kind: EtcdLifecyclePlan
    namespace: etcdplan-system
    name: control-plane
  # Allow members × versions on the way × (memberTimeout + soak). The default is less than the interval.
  timeout: 2h

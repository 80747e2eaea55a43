# Becomes Ready when etcd matches the plan, and fails at once when the plan is Stalled. Point your alerts at it.
# A Kustomization that depends on this one gets no commit while a member is down.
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
  # This Kustomization applies nothing, because the patch drops every object in the path.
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
  # The timeout must cover a whole rollout: members × versions to pass through × (memberTimeout + soak).
  # Flux's default is less than the interval.
  timeout: 2h

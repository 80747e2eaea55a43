# etcd in pods, for an application. Clients use the Service and the Secret named store-client.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: store
  namespace: default
spec:
  pods:
    storage:
      # You can raise the size later, but not lower it. Without a className, the default StorageClass is used.
      size: 8Gi
    template:
      spec:
        containers:
        - name: etcd
          resources:
            requests: {cpu: 100m, memory: 256Mi}
  scaling:
    members: 3
    strategy: HA
  upgrade:
    version: 3.6.17
  # These flags keep one hour of history. If your application compacts etcd itself, set the retention to 0.
  flags:
    auto-compaction-mode: periodic
    auto-compaction-retention: 1h

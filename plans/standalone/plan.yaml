# etcd in pods, for an application. Clients use the Service and the Secret named store-client.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: store
  namespace: default
spec:
  pods:
    storage:
      # It can grow, and never shrink. Without a className, the default class provides it.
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

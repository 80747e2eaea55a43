# Replaces the cluster of examples/backup after it has lost its quorum, starting from the most complete log.
# Copy the cluster's ID from status.clusterID. A rehearsal puts its own cluster's ID in this one's place.
apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata:
  name: tour
  namespace: etcdplan-system
spec:
  pods: {}
  scaling:
    members: 3
  upgrade:
    version: 3.7.4
  flags:
    quota-backend-bytes: 8589934592
  snapshots:
    url: s3://backups/etcd
    secretRef: {name: bucket}
  recovery:
    clusterID: "5c1d0e7f3a9b2c44"
    from: Survivor

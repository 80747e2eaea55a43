# Backs the tour's cluster up to a bucket: snapshots, and every change within 5 s. No member restarts.
# A rehearsal reaches no bucket, and writes the same objects to DIR/backups.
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

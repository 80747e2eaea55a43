# `make dist` adds the versions, the image and the objects of config/, and packs the chart.
apiVersion: v2
name: etcdplan
description: A GitOps reconciler for etcd, under a kubeadm control plane or in pods
type: application
version: 0.0.0
kubeVersion: ">=1.30.0-0"
keywords: [etcd, kubeadm, gitops, backup]

# Apply argocd-cm.yaml first: without it, Argo CD calls this Healthy whatever etcd does.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: etcd
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/clusters.git
    targetRevision: main
    path: plans/production
  destination:
    server: https://kubernetes.default.svc
    namespace: etcdplan-system
  syncPolicy:
    automated:
      # Deleting a plan destroys nothing.
      prune: true
      selfHeal: true

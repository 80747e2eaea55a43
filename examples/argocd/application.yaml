# Applies a plan from git. Set repoURL and path to your own.
# Apply argocd-cm.yaml first. Without it, Argo CD calls this Application Healthy whatever etcd does.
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
      # Pruning is safe, because deleting a plan stops no member and deletes no data.
      prune: true
      selfHeal: true

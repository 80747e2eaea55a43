# The monitors and the rules need the Prometheus Operator's CRDs. Grafana's sidecar finds the dashboard by its label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcdplan-system
labels:
- pairs: {app.kubernetes.io/name: etcdplan}
resources:
- monitors.yaml
- rules.yaml
configMapGenerator:
- name: etcdplan-dashboard
  files: [etcdplan.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}

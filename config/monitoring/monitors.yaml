# The usual alerts for etcd take every job with "etcd" in its name for an etcd cluster. So the jobs of the controller
# and the agents have other names, and each cluster in pods has a job of its own.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: etcdplan-manager
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: etcdplan
      app.kubernetes.io/component: manager
  podMetricsEndpoints:
  - port: http
    interval: 15s
    relabelings:
    - {action: replace, targetLabel: job, replacement: plan-manager}
---
# The agents' pods declare no port, so their Service names it.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: etcdplan-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: etcdplan
      app.kubernetes.io/component: agent
  endpoints:
  - port: http
    interval: 15s
    relabelings:
    - {action: replace, targetLabel: job, replacement: plan-agent}
---
# etcd's own metrics, from the members of every plan with spec.pods.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: etcdplan-members
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: etcdplan
      etcdplan.dev/role: member
  podMetricsEndpoints:
  - port: metrics
    interval: 15s
    relabelings:
    - {action: replace, targetLabel: plan_namespace, sourceLabels: [__meta_kubernetes_namespace]}
    - {action: replace, targetLabel: plan, sourceLabels: [__meta_kubernetes_pod_label_etcdplan_dev_cluster]}
    - {action: replace, targetLabel: job, sourceLabels: [plan_namespace, plan], separator: /, replacement: etcd/$1}
    # Most of the other series count gRPC calls, one for each method and code.
    metricRelabelings:
    - {action: keep, sourceLabels: [__name__], regex: (etcd|process)_.+}

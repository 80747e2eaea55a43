# Names the agents' metrics for Prometheus. A port in their pods would be a host port, and
# would keep an agent off a node where another pod has it.
apiVersion: v1
kind: Service
metadata:
  name: etcdplan-agent
  namespace: etcdplan-system
  labels: &labels
    app.kubernetes.io/name: etcdplan
    app.kubernetes.io/component: agent
spec:
  clusterIP: None
  # An agent is not ready while it cannot reach the API server, which is when its metrics matter.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
  - {name: http, port: 9480}

# This Service lets Prometheus discover the agents' metrics. The agents' pods declare no port, because it would be a
# hostPort, and an agent could not be scheduled on a node where another pod has that port.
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

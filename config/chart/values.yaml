# The image of the controller and the agent. By default it is the release's own image, pinned by its digest.
image:
  # For a mirror. The image keeps its tag and its digest.
  repository: ""
  # If you set a tag, the release's digest no longer applies.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # The names of Secrets in etcdplan-system.
  pullSecrets: []

# The controller.
manager:
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  # The chart adds these to the controller's own tolerations and node selector.
  tolerations: []
  nodeSelector: {}

# The agent, which manages the etcd under a kubeadm control plane.
agent:
  # With no agent, the controller can run on any node, and needs pods.enabled.
  enabled: true
  # Directories on the control-plane nodes. `etcdplan import` tells you if data or pki must differ.
  paths:
    manifests: /etc/kubernetes/manifests
    pki: /etc/kubernetes/pki/etcd
    data: /var/lib/etcd
    state: /var/lib/etcdplan
    podLogs: /var/log/pods
    # Only cri-dockerd uses this directory.
    dockerLogs: /var/lib/docker/containers
  resources:
    requests: {cpu: 100m, memory: 48Mi}
  # Each member needs its agent, so a shorter list must still cover every taint of the control-plane nodes.
  tolerations:
  - operator: Exists

# Plans with spec.pods. Their role lets the controller read Secrets and create pods in every namespace.
pods:
  enabled: false

monitoring:
  enabled: false
  # These two need the Prometheus Operator's CRDs.
  monitors: true
  rules: true
  # A ConfigMap for Grafana's sidecar.
  dashboard: true
  # Labels for these objects, such as the label by which your Prometheus selects them.
  labels: {}

namespace:
  # The chart gives a new etcdplan-system its Pod Security level, and never deletes it. Helm leaves a namespace that
  # you have created alone. Under Argo CD, turn this off if another application manages the namespace.
  manage: true

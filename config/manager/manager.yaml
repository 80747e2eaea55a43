apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcdplan-manager
  namespace: etcdplan-system
  labels: &labels
    app.kubernetes.io/name: etcdplan
    app.kubernetes.io/component: manager
spec:
  # If the leader's node fails, the second pod takes over within half a minute.
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etcdplan
        app.kubernetes.io/component: manager
        # The controller tolerates a cordon, so without this label Cluster API would evict it again and again.
        cluster.x-k8s.io/drain: skip
    spec:
      serviceAccountName: etcdplan-manager
      priorityClassName: system-cluster-critical
      # The controller's key gives full access to etcd, so the controller runs only on nodes that already hold
      # etcd's keys.
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
      # By default, Kubernetes would leave the pod on a failed node for five minutes.
      - {key: node.kubernetes.io/not-ready, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
      - {key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule, operator: Exists}
      - {key: node-role.kubernetes.io/master, effect: NoSchedule, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      # The controller must be able to start again on a single node that it has cordoned.
      - {key: node.kubernetes.io/unschedulable, effect: NoSchedule, operator: Exists}
      # Because it tolerates a cordon, the controller labels the nodes that are cordoned or being removed, and
      # prefers the other nodes.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - {key: etcdplan.dev/shunned-by, operator: DoesNotExist}
      # Spreading is only a preference, so that both pods can run on a single node, and neither is forced onto a
      # drained node. If the pods share a node, the leader separates them later. With maxSkew: 1, a free node that
      # has the label above would score as high as a node that already runs the other pod.
      topologySpreadConstraints:
      - maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: *labels
      securityContext:
        # runAsUser is not set, because the image names its user, and OpenShift may choose another user.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: registry.invalid/etcdplan-controller:dev
        imagePullPolicy: IfNotPresent
        args: [manager, --etcd-client-dir=/etc/etcdplan/etcd-client]
        env:
        # The controller collects garbage more often as it nears its limit.
        - name: ETCDPLAN_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: "1"}
        ports:
        - {name: http, containerPort: 8080}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        livenessProbe:
          httpGet: {port: http, path: /healthz}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {port: http, path: /readyz}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 512Mi}
        volumeMounts:
        - {name: etcd-client, mountPath: /etc/etcdplan/etcd-client, readOnly: true}
      volumes:
      # You need this Secret only if the key of etcd's CA is not on the nodes.
      - name: etcd-client
        secret: {secretName: etcdplan-etcd-client, optional: true}

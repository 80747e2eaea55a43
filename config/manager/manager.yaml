apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcdplan-manager
  namespace: etcdplan-system
  labels: &labels
    app.kubernetes.io/name: etcdplan
    app.kubernetes.io/component: manager
spec:
  # The second takes over within half a minute if the leader's node dies.
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etcdplan
        app.kubernetes.io/component: manager
        # It tolerates a cordon, and Cluster API would evict it again and again.
        cluster.x-k8s.io/drain: skip
    spec:
      serviceAccountName: etcdplan-manager
      priorityClassName: system-cluster-critical
      # Its key opens etcd, so it stays on the nodes that hold etcd's keys anyway.
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
      # Kubernetes would leave it on a dead node for five minutes.
      - {key: node.kubernetes.io/not-ready, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
      - {key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists, tolerationSeconds: 30}
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule, operator: Exists}
      - {key: node-role.kubernetes.io/master, effect: NoSchedule, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      # It must be able to come back on a lone node that it has cordoned.
      - {key: node.kubernetes.io/unschedulable, effect: NoSchedule, operator: Exists}
      # So it marks the nodes that are cordoned or leaving, and goes elsewhere when it can.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - {key: etcdplan.dev/shunned-by, operator: DoesNotExist}
      # Only a preference, so that both run on a lone node and none is forced onto a drained one. The leader
      # parts them later. With a skew of 1, a free node that is marked would score as high as a shared one.
      topologySpreadConstraints:
      - maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: *labels
      securityContext:
        # The image names its user, and OpenShift may choose another.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: registry.invalid/etcdplan-controller:dev
        imagePullPolicy: IfNotPresent
        args: [manager, --etcd-client-dir=/etc/etcdplan/etcd-client]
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
      # Needed only where etcd's CA key is not on the nodes.
      - name: etcd-client
        secret: {secretName: etcdplan-etcd-client, optional: true}

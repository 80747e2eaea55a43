apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcdplan-agent
  namespace: etcdplan-system
  labels: &labels
    app.kubernetes.io/name: etcdplan
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: etcdplan-agent
      priorityClassName: system-node-critical
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
      - operator: Exists
      # The agent uses the node's network to see which ports are in use, and to keep working when the pod network is
      # down.
      hostNetwork: true
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: spc_t}
      containers:
      - name: agent
        image: registry.invalid/etcdplan-controller:dev
        imagePullPolicy: IfNotPresent
        args: [agent]
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        securityContext:
          privileged: false
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add:
            # The agent needs these two for files that belong to an etcd user, as on a hardened node.
            - CHOWN
            - DAC_OVERRIDE
            # The relay needs NET_ADMIN to listen beside an etcd that is about to stop, and to move watches away
            # from that etcd. Without it, some requests wait for a second, and each restart takes 7s longer.
            - NET_ADMIN
        # If the agent hangs while its relay holds etcd's port, etcd cannot start. This probe then restarts the
        # agent.
        livenessProbe:
          httpGet: {host: 127.0.0.1, port: 9479, path: /healthz}
          initialDelaySeconds: 10
          periodSeconds: 4
          timeoutSeconds: 4
          failureThreshold: 4
          terminationGracePeriodSeconds: 1
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 9479, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          # During a restart, the agent relays the API server's requests, so it asks for as much CPU as kubeadm
          # gives etcd.
          requests: {cpu: 100m, memory: 48Mi}
        volumeMounts:
        - {name: manifests, mountPath: /etc/kubernetes/manifests}
        - {name: pki, mountPath: /etc/kubernetes/pki/etcd}
        # HostToContainer lets the agent see a disk that the node mounts after the agent has started.
        - {name: data, mountPath: /var/lib/etcd, mountPropagation: HostToContainer}
        - {name: state, mountPath: /var/lib/etcdplan}
        - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
        # Under cri-dockerd, each pod's log is a link into this directory.
        - {name: docker-logs, mountPath: /var/lib/docker/containers, readOnly: true, mountPropagation: HostToContainer}
      volumes:
      - name: manifests
        hostPath: {path: /etc/kubernetes/manifests, type: Directory}
      - name: pki
        hostPath: {path: /etc/kubernetes/pki/etcd, type: DirectoryOrCreate}
      - name: data
        hostPath: {path: /var/lib/etcd, type: DirectoryOrCreate}
      - name: state
        hostPath: {path: /var/lib/etcdplan, type: DirectoryOrCreate}
      - name: pod-logs
        hostPath: {path: /var/log/pods, type: Directory}
      - name: docker-logs
        hostPath: {path: /var/lib/docker/containers, type: DirectoryOrCreate}

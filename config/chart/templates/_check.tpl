{{- /*
values.schema.json checks names and types. This template checks the rest, and reports every problem at once.
Under `helm template` and Argo CD, lookups find nothing, so the checks of the cluster are left out.
*/ -}}
{{- define "etcdplan.check" }}
  {{- if not (.Files.Glob "manifests/**") }}
    {{- fail "this directory is only the chart's source; run `make dist`, and install the etcdplan-VERSION.tgz that it writes" }}
  {{- end }}
  {{- $problems := list }}
  {{- $online := lookup "v1" "Namespace" "" "kube-system" }}

  {{- /* Each object names its namespace, so `helm template` needs no --namespace. */}}
  {{- if and (ne .Release.Namespace "etcdplan-system") (or $online (ne .Release.Namespace "default")) }}
    {{- $problems = append $problems (printf "etcdplan runs in the namespace etcdplan-system, not in %s; use --namespace etcdplan-system" .Release.Namespace) }}
  {{- end }}
  {{- if not (or .Values.agent.enabled .Values.pods.enabled) }}
    {{- $problems = append $problems "agent.enabled and pods.enabled are both false, so etcdplan could manage nothing; set one of them to true" }}
  {{- end }}

  {{- range $rule := list
    (list "repository" `^([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*$` "an image's name; give a registry and a path with no tag, as in registry.example.com/etcdplan-controller")
    (list "tag" `^\w[\w.-]{0,127}$` "a tag; use letters, digits, dots and dashes, and put a digest in image.digest")
    (list "digest" `^sha256:[0-9a-f]{64}$` "a digest; give sha256: and 64 hexadecimal digits") }}
    {{- $value := get $.Values.image (first $rule) }}
    {{- if and $value (not (regexMatch (index $rule 1) $value)) }}
      {{- $problems = append $problems (printf "image.%s: %q is not %s" (first $rule) $value (last $rule)) }}
    {{- end }}
  {{- end }}

  {{- range $component := list "manager" "agent" }}
    {{- range $bound, $quantities := (get $.Values $component).resources }}
      {{- range $name, $value := $quantities }}
        {{- if and (kindIs "string" $value) (not (regexMatch `^(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$` $value)) }}
          {{- $problems = append $problems (printf "%s.resources.%s.%s: %q is not a quantity; write it as in 100m or 512Mi" $component $bound $name $value) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}

  {{- if .Values.agent.enabled }}
    {{- if semverCompare "<1.32.0-0" .Capabilities.KubeVersion.Version }}
      {{- $problems = append $problems (printf "the agent needs Kubernetes 1.32 or later, not %s; for etcd in pods alone, set agent.enabled=false and pods.enabled=true" .Capabilities.KubeVersion.Version) }}
    {{- end }}

    {{- $users := dict }}
    {{- range $name, $path := .Values.agent.paths }}
      {{- /* The kubelet would expand $(NAME) in a flag, and a container runtime splits a mount at a colon. */}}
      {{- if not (regexMatch `^/[^$:[:cntrl:]]+$` (clean $path)) }}
        {{- $problems = append $problems (printf "agent.paths.%s: %q cannot be mounted; give the absolute path of a directory below /, with no $ and no colon" $name $path) }}
      {{- else if hasKey $users (clean $path) }}
        {{- $problems = append $problems (printf "agent.paths.%s: %q is also agent.paths.%s; give each its own directory" $name $path (get $users (clean $path))) }}
      {{- end }}
      {{- $_ := set $users (clean $path) $name }}
    {{- end }}

    {{- $tolerated := false }}
    {{- range .Values.agent.tolerations }}
      {{- $key := or (eq (.key | default "") "node-role.kubernetes.io/control-plane") (and (not .key) (eq (.operator | default "") "Exists")) }}
      {{- if and $key (has (.effect | default "") (list "" "NoSchedule")) }}{{ $tolerated = true }}{{ end }}
    {{- end }}
    {{- if not $tolerated }}
      {{- $problems = append $problems "agent.tolerations replaces the agent's tolerations, and would keep the agent off the control plane; add {key: node-role.kubernetes.io/control-plane, operator: Exists}" }}
    {{- end }}
  {{- end }}

  {{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" "etcdplan-system") }}
  {{- if and .Values.agent.enabled (ne $level "privileged") (not (include "etcdplan.managesNamespace" .)) }}
    {{- $problems = append $problems (printf "etcdplan-system has the Pod Security level %s, which forbids the agent; run `%s`" $level (include "etcdplan.labelNamespace" .)) }}
  {{- end }}

  {{- /* An upgrade that names some values forgets the others, and must not abandon a cluster by that mistake. */}}
  {{- if and $online (.Capabilities.APIVersions.Has "etcdplan.dev/v1alpha1/EtcdLifecyclePlan") }}
    {{- $agent := lookup "apps/v1" "DaemonSet" "etcdplan-system" "etcdplan-agent" }}
    {{- $needs := dict }}
    {{- if and (not .Values.pods.enabled) (include "etcdplan.owns" (list . (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "etcdplan-pods"))) }}
      {{- $_ := set $needs "pods" "pods.enabled=true" }}
    {{- end }}
    {{- /* A wrong path must stay correctable, so these paths are guarded only against a return to their defaults. */}}
    {{- $defaults := dict "manifests" "/etc/kubernetes/manifests" "pki" "/etc/kubernetes/pki/etcd" "data" "/var/lib/etcd" "podLogs" "/var/log/pods" "dockerLogs" "/var/lib/docker/containers" }}
    {{- $paths := list }}
    {{- range dig "spec" "template" "spec" "volumes" list $agent }}
      {{- $name := .name | camelcase | untitle }}
      {{- $path := get $.Values.agent.paths $name }}
      {{- if not $.Values.agent.enabled }}
        {{- $_ := set $needs "staticPods" "agent.enabled=true" }}
      {{- else if and $path .hostPath (ne (clean .hostPath.path) (clean $path)) (or (eq $name "state") (eq $path (get $defaults $name))) }}
        {{- $paths = append $paths (printf "agent.paths.%s=%s" $name .hostPath.path) }}
      {{- end }}
    {{- end }}
    {{- with $paths }}{{ $_ := set $needs "staticPods" (join "," .) }}{{ end }}
    {{- range $mode, $value := $needs }}
      {{- range (lookup "etcdplan.dev/v1alpha1" "EtcdLifecyclePlan" "" "").items }}
        {{- if and (hasKey .spec $mode) (ne (dig "status" "phase" "" .) "Released") }}
          {{- $problems = append $problems (printf "the plan %s/%s needs %s; set that value, or first release the plan" .metadata.namespace .metadata.name $value) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}

  {{- if and .Values.monitoring.enabled $online }}
    {{- range $kind, $name := dict "PodMonitor" "monitors" "ServiceMonitor" "monitors" "PrometheusRule" "rules" }}
      {{- if and (get $.Values.monitoring $name) (not ($.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" $kind))) }}
        {{- $problems = append $problems (printf "the cluster has no CRD for %s; install the Prometheus Operator first, or set monitoring.%s=false" $kind $name) }}
      {{- end }}
    {{- end }}
  {{- end }}

  {{- with $problems }}{{ fail (print "\n- " (join "\n- " .)) }}{{ end }}
{{- end }}

{{- /* These templates apply the values to an object, in place. Only etcdplan.image prints anything. */ -}}

{{- /* The release's image is in Chart.yaml and not in the values, so that `helm upgrade --reuse-values` moves to it. */ -}}
{{- define "etcdplan.image" }}
  {{- $image := .Values.image }}
  {{- $digest := $image.digest }}
  {{- if not $image.tag }}{{ $digest = $digest | default (index .Chart.Annotations "etcdplan.dev/image-digest") }}{{ end }}
  {{- $image.repository | default (index .Chart.Annotations "etcdplan.dev/image-repository") }}:{{ $image.tag | default .Chart.AppVersion }}
  {{- with $digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "etcdplan.pod" }}
  {{- $pod := .object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $_ := set $container "image" (include "etcdplan.image" .) }}
  {{- $_ := set $container "imagePullPolicy" .Values.image.pullPolicy }}
  {{- $_ := set $container "resources" (.resources | default dict) }}
  {{- range .Values.image.pullSecrets }}
    {{- $_ := set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) (dict "name" .)) }}
  {{- end }}
{{- end }}

{{- define "etcdplan.manager" }}
  {{- $values := .Values.manager }}
  {{- $pod := .object.spec.template.spec }}
  {{- include "etcdplan.pod" (set . "resources" $values.resources) }}
  {{- $_ := set .object.spec "replicas" $values.replicas }}
  {{- $_ := set $pod "tolerations" (concat $pod.tolerations ($values.tolerations | default list)) }}
  {{- with $values.nodeSelector }}
    {{- $_ := set $pod "nodeSelector" (merge ($pod.nodeSelector | default dict) .) }}
  {{- end }}
{{- end }}

{{- /* A path is the same on the node, in the container and in the agent's flag. */ -}}
{{- define "etcdplan.agent" }}
  {{- $values := .Values.agent }}
  {{- $pod := .object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- include "etcdplan.pod" (set . "resources" $values.resources) }}
  {{- $_ := set $pod "tolerations" $values.tolerations }}
  {{- range $volume := $pod.volumes }}
    {{- $path := get $values.paths ($volume.name | camelcase | untitle) }}
    {{- if and $path (ne (clean $path) $volume.hostPath.path) }}
      {{- $_ := set $volume.hostPath "path" (clean $path) }}
      {{- range $container.volumeMounts }}
        {{- if eq .name $volume.name }}{{ $_ := set . "mountPath" (clean $path) }}{{ end }}
      {{- end }}
      {{- /* The agent reaches Docker's logs only through links, so that directory has no flag. */}}
      {{- if ne $volume.name "docker-logs" }}
        {{- $_ := set $container "args" (append $container.args (printf "--%s-dir=%s" $volume.name (clean $path))) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /*
The chart has no object of its own. `make dist` renders each kustomization of config/ into manifests/, with one file
for each object. This template picks the objects, and applies the values to them.

The CRDs are here and not in crds/, because `helm upgrade` never updates that directory.
*/ -}}
{{- include "etcdplan.check" . }}

{{- $parts := list "standalone" }}
{{- if .Values.agent.enabled }}
  {{- $parts = list "default" }}
  {{- if .Values.pods.enabled }}{{ $parts = append $parts "pods" }}{{ end }}
{{- end }}
{{- if .Values.monitoring.enabled }}{{ $parts = append $parts "monitoring" }}{{ end }}

{{- $monitoring := .Values.monitoring }}
{{- $wanted := dict "Namespace" (include "etcdplan.managesNamespace" .)
  "PodMonitor" $monitoring.monitors "ServiceMonitor" $monitoring.monitors "PrometheusRule" $monitoring.rules }}

{{- range $part := $parts }}
  {{- if eq $part "monitoring" }}{{ $_ := set $wanted "ConfigMap" $monitoring.dashboard }}{{ end }}
  {{- range $file, $_ := $.Files.Glob (printf "manifests/%s/*" $part) }}
    {{- $object := $.Files.Get $file | fromYaml }}
    {{- $scope := dict "object" $object "Values" $.Values "Chart" $.Chart }}
    {{- if has $object.kind (list "Namespace" "CustomResourceDefinition") }}
      {{- include "etcdplan.keep" $object }}
    {{- else if eq $object.kind "Deployment" }}
      {{- include "etcdplan.manager" $scope }}
    {{- else if eq $object.kind "DaemonSet" }}
      {{- include "etcdplan.agent" $scope }}
    {{- else if and (eq $part "monitoring") $monitoring.labels }}
      {{- $_ := set $object.metadata "labels" (merge dict $monitoring.labels ($object.metadata.labels | default dict)) }}
    {{- end }}
    {{- if dig $object.kind true $wanted }}
---
{{ toYaml $object }}
    {{- end }}
  {{- end }}
{{- end }}

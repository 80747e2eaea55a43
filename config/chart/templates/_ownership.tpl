{{- /* Deleting a CRD would delete every plan and journal, and deleting the namespace would delete the PVCs in it. */ -}}
{{- define "etcdplan.keep" }}
  {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
  {{- $_ := set .metadata "annotations" (merge $keep (.metadata.annotations | default dict)) }}
{{- end }}

{{- /* Takes the chart's scope and an object from a lookup. Prints "yes" if the object belongs to this release. */ -}}
{{- define "etcdplan.owns" }}
  {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" (last .)) (first .).Release.Name }}yes{{ end }}
{{- end }}

{{- /*
Prints "yes" if the namespace is part of the release. Helm would refuse to install over a namespace that someone else
has created. Helm 3 would also fail on the namespace that its own --create-namespace creates.
*/ -}}
{{- define "etcdplan.managesNamespace" }}
  {{- $namespace := lookup "v1" "Namespace" "" "etcdplan-system" }}
  {{- if not .Values.namespace.manage }}
  {{- else if $namespace }}
    {{- include "etcdplan.owns" (list . $namespace) }}
  {{- else if not (and (lookup "v1" "Namespace" "" "kube-system") (hasPrefix "v3." .Capabilities.HelmVersion.Version)) -}}
    yes
  {{- end }}
{{- end }}

{{- define "etcdplan.labelNamespace" -}}
  kubectl label --overwrite namespace etcdplan-system pod-security.kubernetes.io/enforce=privileged
{{- end }}

{{/*
Names and labels. They say "descheduler", so that an upgrade from upstream's chart keeps its
objects, and whatever selects them still does.
*/}}

{{- define "restow.name" -}}
{{ .Values.nameOverride | default "descheduler" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "restow.fullname" -}}
{{- $name := include "restow.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "restow.schedulerName" -}}
{{ include "restow.fullname" . | trunc 53 | trimSuffix "-" }}-scheduler
{{- end }}

{{- define "restow.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "restow.serviceAccountName" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "restow.fullname" .) "default") }}
{{- end }}

{{- define "restow.selector" -}}
app.kubernetes.io/name: {{ include "restow.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Another instance, so that the descheduler's Deployment, Service and budget pass these pods by. */}}
{{- define "restow.schedulerSelector" -}}
app.kubernetes.io/name: {{ include "restow.name" . | quote }}
app.kubernetes.io/instance: {{ print .Release.Name "-scheduler" | quote }}
{{- end }}

{{/*
An object's metadata. Takes root, and optionally name, namespace, clusterWide, labels, annotations.
*/}}
{{- define "restow.metadata" -}}
{{- $labels := include "restow.selector" .root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ = set $labels "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- $_ = set $labels "helm.sh/chart" (print .root.Chart.Name "-" .root.Chart.Version | replace "+" "_") -}}
metadata:
  name: {{ .name | default (include "restow.fullname" .root) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default (include "restow.namespace" .root) | quote }}
  {{- end }}
  labels:
    {{- merge $labels (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The entries of a dict that are set, as YAML. Zero and false are set; null and empty are not. */}}
{{- define "restow.given" -}}
{{- $given := dict }}
{{- range $key, $value := . }}
{{- if or $value (has (kindOf $value) (list "bool" "int" "int64" "float64")) }}
{{- $_ := set $given $key $value }}
{{- end }}
{{- end }}
{{- if $given }}{{ toYaml $given }}{{ end }}
{{- end }}

{{- $isDeployment := eq .Values.kind "Deployment" }}
{{- $monitor := .Values.serviceMonitor }}

{{- if and $isDeployment .Values.service.enabled }}
---
apiVersion: v1
kind: Service
{{ include "restow.metadata" (dict "root" .) }}
spec:
  clusterIP: None
  {{- with include "restow.given" (pick .Values.service "ipFamilyPolicy" "ipFamilies") }}
  {{- . | nindent 2 }}
  {{- end }}
  selector:
    {{- include "restow.selector" . | nindent 4 }}
  ports:
    - name: http-metrics
      port: 10258
      targetPort: {{ get (.Values.cmdOptions | default dict) "secure-port" | default 10258 | int }}
{{- end }}

{{- if and $isDeployment $monitor.enabled }}
---
apiVersion: {{ $monitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
{{ include "restow.metadata" (dict "root" . "name" (print (include "restow.fullname" .) "-servicemonitor") "namespace" ($monitor.namespace | default .Release.Namespace) "labels" $monitor.additionalLabels) }}
spec:
  # As upstream's: a Service label of this name, from commonLabels, names the job.
  jobLabel: jobLabel
  namespaceSelector:
    matchNames: [{{ include "restow.namespace" . | quote }}]
  selector:
    matchLabels:
      {{- include "restow.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      {{- tpl (include "restow.given" (pick $monitor "honorLabels" "interval" "metricRelabelings" "relabelings")) . | nindent 6 }}
      tlsConfig:
        {{- include "restow.given" (pick $monitor "insecureSkipVerify" "serverName") | nindent 8 }}
{{- end }}

{{- /* The parentheses let `helm upgrade --reuse-values` bring values that lack these keys. */}}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "restow.metadata" (dict "root" . "namespace" .Values.prometheusRule.namespace "labels" .Values.prometheusRule.additionalLabels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}

{{- if (.Values.grafanaDashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "restow.metadata" (dict "root" . "name" (print (include "restow.fullname" .) "-dashboard") "namespace" .Values.grafanaDashboard.namespace "labels" .Values.grafanaDashboard.labels) }}
data:
  restow.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

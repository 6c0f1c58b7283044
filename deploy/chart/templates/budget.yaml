{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if and $budget.enabled (eq .Values.kind "Deployment") -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "restow.metadata" (dict "root" . "annotations" $budget.annotations) }}
spec:
  {{- $bound := empty $budget.maxUnavailable | ternary "minAvailable" "maxUnavailable" }}
  {{- include "restow.given" (pick $budget $bound "unhealthyPodEvictionPolicy") | nindent 2 }}
  selector:
    matchLabels:
      {{- include "restow.selector" . | nindent 6 }}
{{- end }}

{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if and $budget.enabled (eq .Values.kind "Deployment") -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "restow.metadata" (dict "root" . "annotations" $budget.annotations) }}
spec:
  {{- /* A budget that asks for every replica would hang each drain of their nodes. */}}
  {{- $least := toString $budget.minAvailable }}
  {{- $needed := hasSuffix "%" $least | ternary (div (add (mul (trimSuffix "%" $least) .Values.replicas) 99) 100) $least }}
  {{- if and (empty $budget.maxUnavailable) (ge (int $needed) (int .Values.replicas)) }}
  {{- $budget = mergeOverwrite (deepCopy $budget) (dict "maxUnavailable" 1) }}
  {{- end }}
  {{- $bound := empty $budget.maxUnavailable | ternary "minAvailable" "maxUnavailable" }}
  {{- include "restow.given" (pick $budget $bound "unhealthyPodEvictionPolicy") | nindent 2 }}
  selector:
    matchLabels:
      {{- include "restow.selector" . | nindent 6 }}
{{- end }}

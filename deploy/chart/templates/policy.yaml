{{- /* With no policy in the values, a ConfigMap of this name is yours to provide. */}}
{{- with .Values.deschedulerPolicy -}}
apiVersion: v1
kind: ConfigMap
{{ include "restow.metadata" (dict "root" $) }}
data:
  policy.yaml: |
    apiVersion: {{ $.Values.deschedulerPolicyAPIVersion }}
    kind: DeschedulerPolicy
    {{- tpl (toYaml .) $ | nindent 4 }}
  {{- with $.Values.schedulerConfig }}
  scheduler.yaml: |
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if (.Values.scheduler).enabled }}
{{- $scheduler := .Values.scheduler }}
{{- $name := include "restow.schedulerName" . }}
{{- $metadata := include "restow.metadata" (dict "root" . "name" $name) }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}

{{- with $scheduler.config }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  scheduler.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ int $scheduler.replicas }}
  selector:
    matchLabels:
      {{- include "restow.schedulerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "restow.schedulerSelector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (toYaml $scheduler.config | sha256sum)) (include "restow.podAnnotations" . | fromYaml) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "restow.podBasics" . | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "restow.containerBasics" . | nindent 10 }}
          command: [/bin/restow, schedule]
          args:
            - "--leader-elect"
            - "--leader-elect-resource-name={{ $name }}"
            - "--leader-elect-resource-namespace={{ include "restow.namespace" . }}"
            {{- if $scheduler.config }}
            - "--scheduler-config=/config/scheduler.yaml"
            {{- end }}
            {{- include "restow.flags" $scheduler.cmdOptions | trim | nindent 12 }}
          {{- $port := get ($scheduler.cmdOptions | default dict) "secure-port" | default 10259 | int }}
          ports:
            - {containerPort: {{ $port }}, protocol: TCP}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: {{ $port }}, path: /healthz}
            initialDelaySeconds: 5
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            {{- toYaml $scheduler.resources | nindent 12 }}
          {{- $mounts := .Values.extraVolumeMounts | default list }}
          {{- $volumes := .Values.extraVolumes | default list }}
          {{- if $scheduler.config }}
          {{- $mounts = prepend $mounts (dict "name" "config" "mountPath" "/config") }}
          {{- $volumes = prepend $volumes (dict "name" "config" "configMap" (dict "name" $name)) }}
          {{- end }}
          {{- include "restow.given" (dict "volumeMounts" $mounts) | nindent 10 }}
      {{- include "restow.given" (dict "volumes" $volumes) | nindent 6 }}
{{- end }}

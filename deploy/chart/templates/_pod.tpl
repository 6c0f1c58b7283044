{{/* A dict as a list of flags. */}}
{{- define "restow.flags" -}}
{{- range $flag, $value := . }}
- {{ kindIs "invalid" $value | ternary (print "--" $flag) (print "--" $flag "=" (toString $value)) | quote }}
{{- end }}
{{- end }}

{{/* The election flags that the leaderElection values stand for, as a dict; empty if it is off. */}}
{{- define "restow.electionFlags" -}}
{{- $election := .Values.leaderElection | default dict }}
{{- if and $election.enabled (eq .Values.kind "Deployment") }}
{{- /* Upstream also reads the misspelt resourceNamescape. */}}
{{- include "restow.given" (dict
  "leader-elect" true
  "leader-elect-lease-duration" $election.leaseDuration
  "leader-elect-renew-deadline" $election.renewDeadline
  "leader-elect-retry-period" $election.retryPeriod
  "leader-elect-resource-lock" $election.resourceLock
  "leader-elect-resource-name" $election.resourceName
  "leader-elect-resource-namespace" ($election.resourceNamescape | default $election.resourceNamespace)) }}
{{- end }}
{{- end }}

{{/* What the descheduler's and the scheduler's pod specs share. */}}
{{- define "restow.podBasics" -}}
{{- $fields := pick .Values "priorityClassName" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "dnsConfig" "imagePullSecrets" }}
{{- include "restow.given" (set $fields "securityContext" .Values.podSecurityContext) }}
{{- end }}

{{/* By these, neither an autoscaler nor Consolidate keeps a node for one of Restow's own pods. */}}
{{- define "restow.podAnnotations" -}}
{{- $own := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" "restow/own-pod" "true" }}
{{- mergeOverwrite $own (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}

{{/* What their containers share. */}}
{{- define "restow.containerBasics" -}}
{{- $image := .Values.image }}
{{- $tag := print ":" ($image.tag | default (print "v" .Chart.AppVersion) | toString) -}}
image: {{ print $image.repository (empty $image.digest | ternary $tag (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: POD_NAMESPACE
    valueFrom:
      fieldRef:
        fieldPath: metadata.namespace
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.securityContext }}
securityContext:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The descheduler's pod template. It has no checksum of the policy: a running process reads the
changed file by itself, without listing the cluster again.
*/}}
{{- define "restow.pod" -}}
{{- $isDeployment := eq .Values.kind "Deployment" }}
{{- $ownToken := not .Values.automountServiceAccountToken -}}
metadata:
  labels:
    {{- merge (include "restow.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- include "restow.podAnnotations" . | nindent 4 }}
spec:
  serviceAccountName: {{ include "restow.serviceAccountName" . | quote }}
  restartPolicy: {{ $isDeployment | ternary "Always" "Never" }}
  {{- include "restow.podBasics" . | nindent 2 }}
  {{- with include "restow.given" (pick .Values "automountServiceAccountToken" "initContainers") }}
  {{- . | nindent 2 }}
  {{- end }}
  containers:
    - name: descheduler
      {{- include "restow.containerBasics" . | nindent 6 }}
      command: {{ toJson .Values.command }}
      args:
        - "--policy-config-file=/policy-dir/policy.yaml"
        {{- if .Values.schedulerConfig }}
        - "--scheduler-config=/policy-dir/scheduler.yaml"
        {{- end }}
        {{- if $isDeployment }}
        - "--descheduling-interval={{ required "a Deployment needs deschedulingInterval, such as 5m" .Values.deschedulingInterval }}"
        {{- end }}
        {{- range list .Values.cmdOptions (include "restow.electionFlags" . | fromYaml) }}
        {{- with include "restow.flags" . | trim }}
        {{- . | nindent 8 }}
        {{- end }}
        {{- end }}
      {{- include "restow.given" (pick .Values "ports" "livenessProbe" "resources") | nindent 6 }}
      volumeMounts:
        - name: policy-volume
          mountPath: /policy-dir
        {{- with concat (.Values.extraVolumeMounts | default list) (and $ownToken .Values.extraServiceAccountVolumeMounts | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: policy-volume
      configMap:
        name: {{ include "restow.fullname" . | quote }}
    {{- with concat (.Values.extraVolumes | default list) (and $ownToken .Values.extraServiceAccountVolumes | default list) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* A Job's spec. A failed run is not retried: a retry would start the eviction limits afresh. */}}
{{- define "restow.job" -}}
backoffLimit: 0
{{- range $field := list "activeDeadlineSeconds" "ttlSecondsAfterFinished" }}
{{- with get $.Values $field }}
{{ $field }}: {{ int64 . }}
{{- end }}
{{- end }}
template:
  {{- include "restow.pod" . | nindent 2 }}
{{- end }}

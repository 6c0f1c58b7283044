{{- /*
Uninstalling runs `restow undo`. It runs last, under an account of its own, when the descheduler
has lost the right to begin another move. With a role of your own making, it runs first instead.

So does an upgrade that takes a kind of write away: once before, so that a failure leaves the rights
in place, and once after, for whatever the old revision began in between.
*/}}
{{- $writes := include "restow.writes" . | fromYaml }}
{{- $events := list }}
{{- if $writes }}
{{- $events = list (.Values.rbac.create | ternary "post-delete" "pre-delete") }}
{{- end }}
{{- $installed := dict }}
{{- if .Values.rbac.create }}
{{- $installed = include "restow.installedWrites" . | fromYaml }}
{{- end }}
{{- range $write, $_ := $installed }}
{{- if not (hasKey $writes $write) }}
{{- $events = concat $events (list "pre-upgrade" "post-upgrade") | uniq }}
{{- end }}
{{- end }}
{{- if $events }}
{{- $writes = merge $writes $installed }}
{{- $name := print (include "restow.fullname" . | trunc 58 | trimSuffix "-") "-undo" }}
{{- $account := .Values.rbac.create | ternary $name (include "restow.serviceAccountName" .) }}
{{- $hook := dict "helm.sh/hook" (join "," $events) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- if .Values.rbac.create }}
{{- $earlier := merge (dict "helm.sh/hook-weight" "-1") $hook }}
{{- $own := dict "root" . "name" $name "account" $name "writes" $writes "annotations" $earlier }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "restow.metadata" $own }}
{{- include "restow.confinement" $own }}
{{- include "restow.grant" (merge (dict "rules" (include "restow.undoRules" $writes)) $own) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "restow.metadata" (dict "root" . "name" $name "annotations" $hook) }}
spec:
  backoffLimit: 2
  template:
    metadata:
      {{- include "restow.given" (dict "labels" .Values.podLabels "annotations" .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ quote $account }}
      automountServiceAccountToken: true
      restartPolicy: Never
      {{- include "restow.podBasics" . | nindent 6 }}
      containers:
        - name: undo
          {{- include "restow.containerBasics" . | nindent 10 }}
          command: [/bin/restow, undo]
          {{- include "restow.given" (dict "resources" .Values.resources "volumeMounts" .Values.extraVolumeMounts) | nindent 10 }}
      {{- include "restow.given" (dict "volumes" .Values.extraVolumes) | nindent 6 }}
{{- end }}

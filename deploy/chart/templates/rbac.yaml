{{- $name := include "restow.fullname" . }}
{{- $account := include "restow.serviceAccountName" . }}

{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "restow.metadata" (dict "root" . "name" $account "annotations" .Values.serviceAccount.annotations) }}
{{ include "restow.given" (pick .Values.serviceAccount "automountServiceAccountToken") }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $to := dict "root" . "account" $account }}
{{- $writes := include "restow.writes" . | fromYaml }}
{{- $policy := tpl (toYaml (.Values.deschedulerPolicy | default dict)) . | fromYaml }}
{{- $rules := include "restow.runRules" (dict "policy" $policy "schedulerConfig" .Values.schedulerConfig "dryRun" (include "restow.dryRun" .)) }}
{{- $rules = print $rules (include "restow.writeRules" $writes) }}
{{- include "restow.grant" (merge (dict "name" $name "rules" $rules) $to) }}
{{- include "restow.confinement" (merge (dict "name" $name "writes" $writes) $to) }}

{{- with include "restow.electionFlags" . | fromYaml }}
{{- /* The Lease may be named in cmdOptions too; the leaderElection values come later, and win. */}}
{{- $flags := merge . ($.Values.cmdOptions | default dict) }}
{{- $namespace := get $flags "leader-elect-resource-namespace" | default "kube-system" }}
{{- $rules := include "restow.leaseRules" (get $flags "leader-elect-resource-name" | default "descheduler") }}
{{- include "restow.grant" (merge (dict "name" (print $name "-lease") "namespace" $namespace "rules" $rules) $to) }}
{{- end }}

{{- range $policy.metricsProviders }}
{{- with ((.prometheus).authToken).secretReference }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "get")) | toYaml }}
{{- include "restow.grant" (merge (dict "name" (print $name "-prometheus-token") "namespace" .namespace "rules" $rules) $to) }}
{{- end }}
{{- end }}

{{- if .Values.rbac.storeBackoffs }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "restow-backoff") "verbs" (list "get" "update")) | toYaml }}
{{- include "restow.grant" (merge (dict "name" (print $name "-backoff") "namespace" "kube-system" "rules" $rules) $to) }}
{{- /*
Made here, so that the process needs no right to create ConfigMaps in kube-system. A cluster has
one; a second release shares it.
*/}}
{{- $existing := lookup "v1" "ConfigMap" "kube-system" "restow-backoff" }}
{{- $owner := dig "metadata" "annotations" dict $existing }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- if or (not $existing) $isOurs }}
---
apiVersion: v1
kind: ConfigMap
{{ include "restow.metadata" (dict "root" . "name" "restow-backoff" "namespace" "kube-system") }}
{{- end }}
{{- end }}

{{- if (.Values.scheduler).enabled }}
{{- $scheduler := include "restow.schedulerName" . }}
{{- $to := dict "root" . "account" $scheduler }}
{{- include "restow.grant" (merge (dict "name" $scheduler "rules" (include "restow.scheduleRules" .)) $to) }}
{{- include "restow.grant" (merge (dict "name" (print $scheduler "-lease") "namespace" (include "restow.namespace" .) "rules" (include "restow.leaseRules" $scheduler)) $to) }}
{{- end }}
{{- end }}

{{/* Reading what the model holds. Everything is listed and then watched. */}}
{{- define "restow.readRules" -}}
- apiGroups: [""]
  resources:
    - namespaces
    - nodes
    - persistentvolumeclaims
    - persistentvolumes
    - pods
    - replicationcontrollers
    - services
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [get, list, watch]
{{- end }}

{{/* Holding the Lease of this name. RBAC can't narrow `create` to a name. */}}
{{- define "restow.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote . }}]
  verbs: [get, update]
{{- end }}

{{/*
A role and its binding. Takes root, name, account, rules and optionally annotations; with a
namespace it is a Role.
A Role's name starts with the release's namespace, since releases may share the one that it is in.
*/}}
{{- define "restow.grant" -}}
{{- $home := include "restow.namespace" .root }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := or (empty .namespace) (eq (toString .namespace) $home) | ternary .name (print $home "-" .name) }}
{{- $metadata := include "restow.metadata" (dict "root" .root "name" $name "namespace" .namespace "clusterWide" (empty .namespace) "annotations" .annotations) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote .account }}
    namespace: {{ quote $home }}
{{- end }}

{{/* Reading real load from the sources that are named. Takes policy and schedulerConfig. */}}
{{- define "restow.loadRules" -}}
{{- $sources := dict "KubernetesMetrics" ((.policy).metricsCollector).enabled }}
{{- range (.policy).metricsProviders }}
{{- $_ := set $sources (toString .source) true }}
{{- end }}
{{- range (.policy).profiles }}
{{- if has "Consolidate" (((.plugins).balance).enabled | default list) }}
{{- $_ := set $sources "KubernetesMetrics" true }}
{{- end }}
{{- range .pluginConfig }}
{{- $_ := set $sources (toString ((.args).metrics).type) true }}
{{- end }}
{{- end }}
{{- range (.schedulerConfig).profiles }}
{{- if contains `"name":"usage"` (toJson .plugins) }}
{{- $source := "KubernetesMetrics" }}
{{- range .pluginConfig }}
{{- $source = and (eq .name "usage") ((.args).metrics).type | default $source }}
{{- end }}
{{- $_ := set $sources $source true }}
{{- end }}
{{- end }}
{{- if or $sources.KubernetesMetrics $sources.prometheus_adaptor }}
- apiGroups: [metrics.k8s.io]
  resources: [nodes, pods]
  verbs: [get, list]
{{- end }}
{{- if $sources.prometheus_adaptor }}
- apiGroups: [custom.metrics.k8s.io]
  resources: [nodes/node_cpu_usage_avg, nodes/node_memory_usage_avg]
  verbs: [get, list]
{{- end }}
{{- end }}

{{/* The descheduler's cluster-wide rules. Takes policy, schedulerConfig and dryRun. */}}
{{- define "restow.runRules" -}}
{{ include "restow.readRules" . }}
{{- include "restow.loadRules" . }}
- apiGroups: [""]
  resources: [limitranges, resourcequotas]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, watch]
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch]
{{- if not .dryRun }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}
{{- end }}

{{/* Takes the writes. */}}
{{- define "restow.undoRules" -}}
- apiGroups: [""]
  resources: [nodes, pods]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets]
  verbs: [get, list, watch]
- apiGroups: [argoproj.io]
  resources: [rollouts]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- include "restow.writeRules" . }}
{{- end }}

{{- define "restow.scheduleRules" -}}
{{ include "restow.readRules" . }}
{{- include "restow.loadRules" (dict "schedulerConfig" .Values.scheduler.config) }}
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes, pods/status]
  verbs: [patch]
{{- /* From Kubernetes 1.36, writing an allocation also takes resourceclaims/binding. */}}
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims, resourceclaims/binding, resourceclaims/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

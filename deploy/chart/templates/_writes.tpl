{{/*
What the policy has Restow write on pods and nodes. RBAC can only grant `patch` on a whole object,
so an admission policy narrows it to the fields that are used.
*/}}

{{/* The writes that are needed, as a dict; empty if there are none. Takes the root. */}}
{{- define "restow.writes" -}}
{{- $policy := tpl (toYaml (.Values.deschedulerPolicy | default dict)) . | fromYaml }}
{{- $settings := $policy.restow | default dict }}
{{- $writes := dict }}
{{- if ne ($settings.startFirst | default "Never") "Never" }}
{{- $_ := set $writes "release" true }}
{{- if .Values.rbac.deletePods }}
{{- $_ := set $writes "delete" true }}
{{- end }}
{{- end }}
{{- range $policy.profiles }}
{{- if and $settings.fence (has "MakeRoom" (((.plugins).balance).enabled | default list)) }}
{{- $_ := set $writes "tolerate" true }}
{{- end }}
{{- end }}
{{- if or $settings.fence $settings.steerByTaint }}
{{- $_ := set $writes "taint" true }}
{{- end }}
{{- if $writes }}{{ toYaml $writes }}{{ end }}
{{- end }}

{{- define "restow.writeRules" -}}
{{- $writes := include "restow.writes" . | fromYaml }}
{{- if or $writes.release $writes.tolerate }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch{{ if $writes.delete }}, delete{{ end }}]
{{- end }}
{{- if $writes.taint }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch]
{{- end }}
{{- end }}

{{/* CEL: two maps are equal but for some keys. Takes the path within the object, and the keys. */}}
{{- define "restow.sameBut" -}}
[[dyn(object).?{{ first . | replace "." ".?" }}.orValue({}), dyn(oldObject).?{{ first . | replace "." ".?" }}.orValue({})]].all(m,
  m[0].all(k, k in {{ rest . | toJson }} || (k in m[1] && m[0][k] == m[1][k]))
  && m[1].all(k, k in {{ rest . | toJson }} || k in m[0]))
{{- end }}

{{/* The admission policy and its binding. Takes root, name, account and optionally annotations. */}}
{{- define "restow.confinement" -}}
{{- $writes := include "restow.writes" .root | fromYaml }}
{{- $served := .root.Capabilities.APIVersions }}
{{- /* Without a cluster to ask, Helm knows of no kind at all. */}}
{{- $tooOld := and ($served.Has "v1/Pod") (not ($served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")) }}
{{- $confine := ne (toString .root.Values.rbac.confine) "false" }}
{{- if and $writes.delete (or $tooOld (not $confine)) }}
{{- fail "rbac.deletePods is granted only under the admission policy, which needs rbac.confine and Kubernetes 1.30" }}
{{- else if and $confine $tooOld (or $writes.release $writes.tolerate) }}
{{- fail "this policy needs the right to patch pods, which only Kubernetes 1.30 and later can confine; set rbac.confine=false to grant it whole" }}
{{- else if and $writes $confine (not $tooOld) }}
{{- $metadata := include "restow.metadata" (dict "root" .root "name" .name "clusterWide" true "annotations" .annotations) }}
{{- $fence := "status-taint.cluster-autoscaler.kubernetes.io/restow" }}
{{- $labels := list "metadata.labels" }}
{{- $notes := list "metadata.annotations" }}
{{- if $writes.release }}
{{- $labels = concat $labels (list "pod-template-hash" "rollouts-pod-template-hash") }}
{{- $notes = concat $notes (list "restow/released" "restow/surplus" "controller.kubernetes.io/pod-deletion-cost") }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, nodes], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: restow
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "restow.namespace" .root }}:{{ .account }}'
  variables:
    - name: pod
      expression: request.operation == 'UPDATE' && request.resource.resource == 'pods'
    - name: node
      expression: request.operation == 'UPDATE' && request.resource.resource == 'nodes'
    - name: owners
      expression: dyn(object).metadata.?ownerReferences.orValue([])
    - name: oldOwners
      expression: dyn(oldObject).metadata.?ownerReferences.orValue([])
    - name: ourTaints
      expression: "['{{ $fence }}', 'restow/hot']"
  validations:
    - message: Restow may evict a pod, and may delete nothing
      expression: request.operation != 'DELETE'
    - message: Restow may not change this part of the metadata
      expression: |-
        request.operation == 'DELETE' ||
        {{- include "restow.sameBut" (list "metadata" "labels" "annotations" "ownerReferences" "managedFields" "generation" "resourceVersion") | nindent 8 }}
    - message: Restow may change no owner reference, but for a ReplicaSet's `controller` on a pod
      expression: |-
        request.operation == 'DELETE' || variables.owners == variables.oldOwners
        {{- if $writes.release }}
        || variables.pod && variables.owners.map(o, o.uid) == variables.oldOwners.map(o, o.uid)
        && variables.owners.all(o, variables.oldOwners.exists(p, o == p || o.kind == 'ReplicaSet'
          && p.all(k, k == 'controller' || (k in o && o[k] == p[k])) && size(o) == size(p)))
        {{- end }}
    - message: Restow may change nothing in a pod's spec, but to let a Pending pod tolerate a fence
      expression: |-
        !variables.pod ||
        {{- include "restow.sameBut" (list "spec" "tolerations") | nindent 8 }}
        && dyn(object).spec.?tolerations.orValue([]).all(t, t in dyn(oldObject).spec.?tolerations.orValue([])
        {{- if $writes.tolerate }}
          || !has(dyn(object).spec.nodeName) && t.?key.orValue('') == '{{ $fence }}'
          && t.?operator.orValue('') == 'Equal' && t.?effect.orValue('') == 'NoSchedule'
        {{- end }})
    - message: Restow may change only its own labels and annotations of a pod
      expression: |-
        !variables.pod ||
        {{- include "restow.sameBut" $labels | nindent 8 }} &&
        {{- include "restow.sameBut" $notes | nindent 8 }}
    - message: Restow may change only its own taints and annotation of a node
      expression: |-
        !variables.node ||
        {{- include "restow.sameBut" (list "spec" "taints") | nindent 8 }} &&
        {{- include "restow.sameBut" (list "metadata.labels") | nindent 8 }} &&
        {{- include "restow.sameBut" (list "metadata.annotations" "restow/fence") | nindent 8 }}
        && dyn(object).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints) || t.effect == 'NoExecute')
        == dyn(oldObject).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ quote .name }}
  validationActions: [Deny]
{{- end }}
{{- end }}

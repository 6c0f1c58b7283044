{{/*
What the policy has Restow write on pods and nodes. RBAC can only grant `patch` on a whole object,
so an admission policy narrows it to the fields that are used.
*/}}

{{/* The writes that a policy asks for, as a dict. Takes the policy. */}}
{{- define "restow.askedWrites" -}}
{{- $settings := .restow | default dict }}
{{- $writes := dict }}
{{- if ne ($settings.startFirst | toString) "Never" }}
{{- $_ := set $writes "release" true }}
{{- end }}
{{- range .profiles }}
{{- if and $settings.fence (has "MakeRoom" (((.plugins).balance).enabled | default list)) }}
{{- $_ := set $writes "tolerate" true }}
{{- end }}
{{- end }}
{{- if $settings.fence }}
{{- $_ := set $writes "fence" true }}
{{- end }}
{{- if $settings.steerByTaint }}
{{- $_ := set $writes "steer" true }}
{{- end }}
{{- toYaml $writes }}
{{- end }}

{{/* Not empty if the flags ask for a dry run. Takes the root. */}}
{{- define "restow.dryRun" -}}
{{- $flags := concat (.Values.command | default list) (include "restow.flags" .Values.cmdOptions | fromYamlArray) }}
{{- $last := regexFindAll `--dry-run\S*` (join " " $flags) -1 | last | default "" }}
{{- if regexMatch "^--dry-run(=(1|t|T|true|True|TRUE))?$" $last }}true{{ end }}
{{- end }}

{{/* Not empty if an admission policy confines the writes. Takes the root. */}}
{{- define "restow.confines" -}}
{{- $served := .Capabilities.APIVersions }}
{{- /* Without a cluster to ask, Helm knows of no kind at all, and only the version tells. */}}
{{- $lacksKind := and ($served.Has "v1/Pod") (not ($served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")) }}
{{- $tooOld := or $lacksKind (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- if and (ne (toString .Values.rbac.confine) "false") (not $tooOld) }}true{{ end }}
{{- end }}

{{/* The writes that this release may make, as a dict; empty if there are none. Takes the root. */}}
{{- define "restow.writes" -}}
{{- if not (include "restow.dryRun" .) }}
{{- $policy := tpl (toYaml (.Values.deschedulerPolicy | default dict)) . | fromYaml }}
{{- $writes := include "restow.askedWrites" $policy | fromYaml }}
{{- $confines := include "restow.confines" . }}
{{- if and $writes.fence (has .Values.kind (list "CronJob" "Job")) }}
{{- fail (printf "restow.fence needs kind: Deployment, since nothing would lift a %s's fence between runs for a pod that waits" .Values.kind) }}
{{- end }}
{{- if and .Values.rbac.create (not $confines) (ne (toString .Values.rbac.confine) "false") }}
{{- if not ($policy.restow).startFirst }}
{{- $_ := unset $writes "release" }}
{{- end }}
{{- if $writes }}
{{- fail "this policy needs the right to patch pods or nodes, which only Kubernetes 1.30 and later can confine; set rbac.confine=false to grant it whole" }}
{{- end }}
{{- end }}
{{- if and .Values.rbac.create $writes.release .Values.rbac.deletePods }}
{{- if not $confines }}
{{- fail "rbac.deletePods is granted only under the admission policy, which needs rbac.confine and Kubernetes 1.30" }}
{{- end }}
{{- $_ := set $writes "delete" true }}
{{- end }}
{{- if $writes }}{{ toYaml $writes }}{{ end }}
{{- end }}
{{- end }}

{{/* The writes that the installed revision may make, as a dict. Takes the root. */}}
{{- define "restow.installedWrites" -}}
{{- $name := include "restow.fullname" . }}
{{- $writes := dict }}
{{- with and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name) }}
{{- $may := dict }}
{{- range $rule := .rules }}
{{- range $resource := $rule.resources }}
{{- range $rule.verbs }}{{ $_ := set $may (print . " " $resource) true }}{{ end }}
{{- end }}
{{- end }}
{{- $text := lookup "v1" "ConfigMap" (include "restow.namespace" $) $name | dig "data" "policy.yaml" "" }}
{{- $asked := include "restow.askedWrites" (fromYaml $text) | fromYaml }}
{{- if hasKey $may "patch pods" }}{{ $_ := merge $writes (pick $asked "release" "tolerate") }}{{ end }}
{{- if hasKey $may "patch nodes" }}{{ $_ := merge $writes (pick $asked "fence" "steer") }}{{ end }}
{{- if and $writes.release (hasKey $may "delete pods") (include "restow.confines" $) }}
{{- $_ := set $writes "delete" true }}
{{- end }}
{{- end }}
{{- toYaml $writes }}
{{- end }}

{{/* Takes the writes. */}}
{{- define "restow.writeRules" -}}
{{- $writes := . }}
{{- if or $writes.release $writes.tolerate }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch{{ if $writes.delete }}, delete{{ end }}]
{{- end }}
{{- if or $writes.fence $writes.steer }}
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

{{/* The admission policy and its binding. Takes root, name, account, writes and optionally annotations. */}}
{{- define "restow.confinement" -}}
{{- $writes := .writes }}
{{- if and $writes (include "restow.confines" .root) }}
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

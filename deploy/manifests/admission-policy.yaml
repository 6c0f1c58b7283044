# Rendered by deploy/render.sh; change the chart, not this file.
# It confines the right to patch pods, but doesn't grant it. See docs/guides/replace-descheduler.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, nodes], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: restow
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:descheduler'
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
      expression: "['status-taint.cluster-autoscaler.kubernetes.io/restow', 'restow/hot']"
  validations:
    - message: Restow may evict a pod, and may delete nothing
      expression: request.operation != 'DELETE'
    - message: Restow may not change this part of the metadata
      expression: |-
        request.operation == 'DELETE' ||
        [[dyn(object).?metadata.orValue({}), dyn(oldObject).?metadata.orValue({})]].all(m,
          m[0].all(k, k in ["labels","annotations","ownerReferences","managedFields","generation","resourceVersion"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["labels","annotations","ownerReferences","managedFields","generation","resourceVersion"] || k in m[0]))
    - message: Restow may change no owner reference, but for a ReplicaSet's `controller` on a pod
      expression: |-
        request.operation == 'DELETE' || variables.owners == variables.oldOwners
        || variables.pod && variables.owners.map(o, o.uid) == variables.oldOwners.map(o, o.uid)
        && variables.owners.all(o, variables.oldOwners.exists(p, o == p || o.kind == 'ReplicaSet'
          && p.all(k, k == 'controller' || (k in o && o[k] == p[k])) && size(o) == size(p)))
    - message: Restow may change nothing in a pod's spec, but to let a Pending pod tolerate a fence
      expression: |-
        !variables.pod ||
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(m,
          m[0].all(k, k in ["tolerations"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["tolerations"] || k in m[0]))
        && dyn(object).spec.?tolerations.orValue([]).all(t, t in dyn(oldObject).spec.?tolerations.orValue([]))
    - message: Restow may change only its own labels and annotations of a pod
      expression: |-
        !variables.pod ||
        [[dyn(object).?metadata.?labels.orValue({}), dyn(oldObject).?metadata.?labels.orValue({})]].all(m,
          m[0].all(k, k in ["pod-template-hash","rollouts-pod-template-hash"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["pod-template-hash","rollouts-pod-template-hash"] || k in m[0])) &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(m,
          m[0].all(k, k in ["restow/released","restow/surplus","controller.kubernetes.io/pod-deletion-cost"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["restow/released","restow/surplus","controller.kubernetes.io/pod-deletion-cost"] || k in m[0]))
    - message: Restow may change only its own taints and annotation of a node
      expression: |-
        !variables.node ||
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(m,
          m[0].all(k, k in ["taints"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["taints"] || k in m[0])) &&
        [[dyn(object).?metadata.?labels.orValue({}), dyn(oldObject).?metadata.?labels.orValue({})]].all(m,
          m[0].all(k, k in [] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in [] || k in m[0])) &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(m,
          m[0].all(k, k in ["restow/fence"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["restow/fence"] || k in m[0]))
        && dyn(object).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints) || t.effect == 'NoExecute')
        == dyn(oldObject).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  policyName: "descheduler"
  validationActions: [Deny]
